description: Pairs before and after an intervention on one unknown variable of a random linear model (Brehmer et al. 2022).
scene: {type: mlp, dim: 5}
random_model: {graph: erdos_renyi, degree: 2, mechanism: linear, noise: "normal(0, 1)", standardise: true}
views:
  before: {}
  after:
    intervene: {targets: [[], z0, z1, z2, z3, z4], value: "normal(0, 1)"}
splits: {train: 20_000, test: 2000}
