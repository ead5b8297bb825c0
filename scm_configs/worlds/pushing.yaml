description: An agent drives a ball into a cube of hidden mass and friction. The goal is the far right corner.
scene:
  objects: 2
  shapes: [sphere, cube]
  object_scale: 0.55
  resolution: 96
  # The ends of the position ranges are walls. The ground is at pos_z = -6.66.
  ranges:
    pos_x: [-5, 1.5]
    pos_y: [-3.25, 3.25]
    pos_z: [-6, 0]
    camera_distance: [0.33, 0.53]
    spot_power: [1, 4]
splits: {train: 2_000, test: 200}
model:
  camera_elevation: 0.5
  shape_0: 0
  shape_1: 1
  pos_x_0: cos(side)
  pos_y_0: sin(side)
  pos_x_1: uniform(-0.05, 0.05)
  pos_y_1: uniform(-0.05, 0.05)
  pos_z_0: -0.81386  # on the ground
  pos_z_1: -0.81386
  object_hue_0: uniform(-0.05, 0.15)
  object_hue_1: uniform(-1, -0.8)
  spot_angle: 0.45
  spot_hue: 0.2
  background_hue: -0.78
hidden:
  side: uniform(-pi, pi)  # where the ball starts
  mass_0: 0.06  # light, so that forces from -1 to 1 are enough
  mass_1: uniform(0.03, 0.12)
  friction_1: uniform(0.1, 0.4)
sequence:
  steps: 36
  actions:  # the policy steers at the cube, with noise
    force_x_0:
      range: [-1, 1]
      policy: clip(normal(0.9 * (prev.pos_x_1 - prev.pos_x_0) - 0.06 * prev.velocity_x_0, 0.3))
    force_y_0:
      range: [-1, 1]
      policy: clip(normal(0.9 * (prev.pos_y_1 - prev.pos_y_0) - 0.06 * prev.velocity_y_0, 0.3))
  dynamics: {type: rigid_body, fps: 12}
  reward: -norm([pos_x_1 + 1, pos_y_1 - 1])
