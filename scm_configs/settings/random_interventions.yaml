extends: random_dag
description: A sparse linear-Gaussian model of unit variances, with one hard intervention on each variable (Buchholz et al. 2023).
scene: {dim: 5}
# Without 'standardise', the variances would grow along the edges, and give the causal order away.
random_model: {degree: 2, standardise: true}
splits:
  train: {size: 60_000}
