description: Three independent positions whose mean and spread change from segment to segment (Khemakhem et al. 2020).
# A small teapot that moves far, so that no single pixel follows a position.
# The camera stands at 45 degrees, so that the teapot's place in the image follows none either.
scene:
  resolution: 64
  object_scale: 0.6
  ranges: {pos_x: [-5, 5], pos_y: [-5, 5], pos_z: [-5, 5], camera_azimuth: [-135, 225]}
# The means differ little, so that knowing the segment does not give the positions away.
parameters:
  centre: uniform(-0.15, 0.15, shape=[20, 3])
  spread: uniform(0.02, 0.17, shape=[20, 3])
environments:
  s0..s19: {}
model:
  pos_x: normal(centre[environment, 0], spread[environment, 0])
  pos_y: normal(centre[environment, 1], spread[environment, 1])
  pos_z: normal(centre[environment, 2], spread[environment, 2])
splits:
  train: {size: 12_000, environments: all, balanced: true}
  test: {size: 1000, environments: all, balanced: true}
