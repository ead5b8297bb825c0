description: A ball and a tumbling teapot are dropped. Gravity and each one's restitution are hidden.
scene:
  objects: 2
  shapes: [sphere, teapot]
  object_scale: 1
  resolution: 96
  # The ends of the position ranges are walls. The ground is at pos_z = -6.66.
  ranges:
    pos_x: [-3.5, -1.5]
    pos_y: [-3.2, 3]
    pos_z: [-6.5, 0]
    camera_distance: [0.4, 0.6]
    spot_power: [1, 4]
splits: {train: 2_000, test: 200}
model:
  camera_elevation: -0.25
  shape_0: 0
  shape_1: 1
  object_size_0: -1
  pos_y_0: uniform(-1, -0.85)
  pos_y_1: uniform(0.62, 0.75)
  pos_z_0: uniform(0.4, 0.8)
  pos_z_1: uniform(0.4, 0.8)
  rot_z_1: uniform(-1, 1)
  object_hue_0: uniform(-0.05, 0.15)
  object_hue_1: uniform(-1, -0.8)
  spot_angle: 0.45
  spot_hue: 0.2
  background_hue: -0.78
hidden:
  gravity: uniform(8, 16)
  restitution_0: uniform(0.5, 0.9)
  restitution_1: uniform(0.3, 0.6)
  spin_x_1: uniform(-1.5, 1.5)
sequence:
  steps: 36
  dynamics: {type: rigid_body, fps: 12}
