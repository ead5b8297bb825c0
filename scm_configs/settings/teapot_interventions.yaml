description: A linear-Gaussian chain of three positions, with one hard intervention on each (Buchholz et al. 2023).
# A small teapot that moves far, so that no single pixel follows a position.
scene:
  resolution: 64
  object_scale: 0.6
  ranges: {pos_x: [-5, 5], pos_y: [-5, 5], pos_z: [-5, 5]}
# The noise is small, so values stay in range. Squashing them would break the theorem's premises.
model:
  pos_x: normal(0, 0.13)
  pos_y: normal(0.7 * pos_x, 0.11)
  pos_z: normal(-0.7 * pos_y, 0.11)
environments:
  observational: {}
  on_x: {do: {pos_x: "normal(0.25, 0.1)"}}
  on_y: {do: {pos_y: "normal(-0.25, 0.1)"}}
  on_z: {do: {pos_z: "normal(0.25, 0.1)"}}
splits:
  train: {size: 24_000, environments: all, balanced: true}
  test: 1000
