description: Three cubes are stacked askew. Whether they topple depends on the top cube's hidden mass.
scene:
  objects: 3
  shapes: [cube]
  object_scale: 0.5
  resolution: 96
  # The ends of the position ranges are walls. The ground is at pos_z = -6.66.
  ranges:
    pos_x: [-3.8, -1.4]
    pos_y: [-4, 4]
    pos_z: [-6, 0]
    camera_distance: [0.4, 0.6]
    spot_power: [1, 4]
splits: {train: 2_000, test: 200}
model:
  camera_elevation: -0.25
  pos_y_0: uniform(-0.7, -0.6)
  pos_y_1: pos_y_0 + uniform(0.17, 0.22)
  pos_y_2: pos_y_1 + uniform(0.17, 0.22)
  pos_z_0: -0.85088  # each rests on the one below
  pos_z_1: -0.11053
  pos_z_2: 0.62982
  rot_z_1: uniform(-0.05, 0.05)
  rot_z_2: uniform(-0.05, 0.05)
  object_hue_0: uniform(-1, -0.8)
  object_hue_1: uniform(0.25, 0.5)
  object_hue_2: uniform(-0.05, 0.15)
  spot_angle: 0.45
  spot_hue: 0.2
  background_hue: -0.78
hidden:
  mass_2: uniform(0.3, 4)
sequence:
  steps: 36
  dynamics: {type: rigid_body, fps: 12}
