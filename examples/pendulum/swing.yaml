description: An agent pushes a swinging pendulum. Its hidden length sets the period.
scene: {type: pendulum, resolution: 64}
model:
  angle: uniform(-0.5, 0.5)
hidden:
  length: uniform(0.5, 2)
sequence:
  steps: 30
  dynamics: {type: swing, fps: 20}
  actions:
    torque: {range: [-2, 2], policy: "truncnormal(sign(prev.speed), 1, -2, 2)"}
  reward: abs(angle)
splits: {train: 200, test: 40}
