description: A ball is thrown at a cube. How far each goes afterwards depends on the cube's hidden mass.
scene:
  objects: 2
  shapes: [sphere, cube]
  object_scale: 0.65
  resolution: 96
  # The ends of the position ranges are walls. The ground is at pos_z = -6.66.
  ranges:
    pos_x: [-3.2, -0.8]
    pos_y: [-5.8, 1.8]
    pos_z: [-6, 0]
    camera_distance: [0.4, 0.6]
    spot_power: [1, 4]
splits: {train: 2_000, test: 200}
model:
  camera_azimuth: 0.17
  camera_elevation: 0.3
  shape_0: 0
  shape_1: 1
  pos_y_0: uniform(-1, -0.9)
  pos_z_0: uniform(-0.6, -0.3)
  pos_x_1: uniform(-0.3, 0.3)
  pos_y_1: uniform(0.15, 0.3)
  pos_z_1: -0.73983  # on the ground
  rot_z_1: uniform(-0.05, 0.05)
  object_hue_0: uniform(-0.05, 0.15)
  object_hue_1: uniform(-1, -0.8)
  spot_angle: 0.45
  spot_hue: 0.2
  background_hue: -0.78
hidden:
  velocity_y_0: uniform(4, 6)
  restitution_0: uniform(0.5, 0.9)
  friction_0: 0.1
  mass_1: uniform(0.3, 3)
  friction_1: uniform(0.2, 0.5)
sequence:
  steps: 24
  dynamics: {type: rigid_body, fps: 12}
