description: Three Gaussian positions that take one Ornstein-Uhlenbeck step, under colours that change at random (Klindt et al. 2026).
# A small teapot that moves far, so that no single pixel follows a position.
scene:
  resolution: 64
  object_scale: 0.6
  ranges: {pos_x: [-5, 5], pos_y: [-5, 5], pos_z: [-5, 5]}
model:
  pos_x: normal(0, 0.15)
  pos_y: normal(0, 0.15)
  pos_z: normal(0, 0.15)
  object_hue: uniform(-1, 1)
  spot_hue: uniform(-1, 1)
  background_hue: uniform(-1, 1)
sequence:
  steps: 2
  transition:
    pos_x: normal(0.95 * prev.pos_x, 0.15 * sqrt(1 - 0.95 ** 2))
    pos_y: normal(0.95 * prev.pos_y, 0.15 * sqrt(1 - 0.95 ** 2))
    pos_z: normal(0.95 * prev.pos_z, 0.15 * sqrt(1 - 0.95 ** 2))
    object_hue: uniform(-1, 1)
    spot_hue: uniform(-1, 1)
    background_hue: uniform(-1, 1)
blocks: {content: [pos_x, pos_y, pos_z], style: [object_hue, spot_hue, background_hue]}
splits: {train: 8000, test: 3000}
