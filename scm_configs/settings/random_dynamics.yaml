description: Random linear dynamics with a lagged graph, and interventions on known targets (Lippe et al. 2022).
scene: {type: mlp, dim: 5}
random_model: {graph: erdos_renyi, degree: 2, mechanism: linear, lag: true, noise: "normal(0, 1)", standardise: true}
sequence:
  steps: 6
  burn_in: 20
  intervene: {targets: [z0, z1, z2, z3, z4], probability: 0.2, value: "normal(0, 1)"}
splits: {train: 8000, test: 2000}
