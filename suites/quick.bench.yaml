description: Three settings on vectors, each with the learner that its theorem suggests, in a few minutes.
seeds: 2
runs:
  - scm: random_interventions
    learners: [raw, fastica, interventional]
    metrics: [mcc, r2, auroc]
  - scm: segments
    learners: [raw, fastica, {name: beta_vae, beta: 1}, ivae]
    metrics: [mcc, r2]
  - scm: mlp6_single
    learners: [raw, fastica, sparse]
    metrics: [mcc, r2]
