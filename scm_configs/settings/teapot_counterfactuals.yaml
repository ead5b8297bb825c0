description: Pairs before and after an intervention on one unknown position of a chain (Brehmer et al. 2022).
# A small teapot that moves far, so that no single pixel follows a position.
scene:
  resolution: 64
  object_scale: 0.6
  ranges: {pos_x: [-5, 5], pos_y: [-5, 5], pos_z: [-5, 5]}
model:
  pos_x: normal(0, 0.15)
  pos_y: normal(0.7 * pos_x, 0.11)
  pos_z: normal(-0.7 * pos_y, 0.11)
views:
  before: {}
  after:
    intervene: {targets: [[], pos_x, pos_y, pos_z], value: "normal(0, 0.15)"}
splits: {train: 6000, test: 1000}
