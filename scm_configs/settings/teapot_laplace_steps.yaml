description: Three Gaussian positions that all take an independent Laplace step (Klindt et al. 2021).
# A small teapot that moves far, so that no single pixel follows a position.
# The camera stands at 45 degrees, so that the teapot's place in the image follows none either.
scene:
  resolution: 64
  object_scale: 0.6
  ranges: {pos_x: [-5, 5], pos_y: [-5, 5], pos_z: [-5, 5], camera_azimuth: [-135, 225]}
model:
  pos_x: normal(0, 0.15)
  pos_y: normal(0, 0.15)
  pos_z: normal(0, 0.15)
sequence:
  steps: 2
  transition:
    pos_x: laplace(prev.pos_x, 0.15 / 6)
    pos_y: laplace(prev.pos_y, 0.15 / 6)
    pos_z: laplace(prev.pos_z, 0.15 / 6)
splits: {train: 6000, test: 1000}
