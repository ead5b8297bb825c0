description: Random linear models of 10 and 20 variables, with 10,000 rows per environment (Buchholz et al. 2023).
seeds: [1000, 1001, 1002]  # the learner was tuned on seeds below 20
learners: [interventional]
metrics: [mcc, r2, shd, auroc]
runs:
  - name: 10 variables
    scm: random_dag
    set: {random_model.standardise: true}  # or else the variances give the causal order away
  - name: 20 variables
    scm: random_dag
    set: {random_model.standardise: true, scene.dim: 20, splits.train.size: 210_000}
