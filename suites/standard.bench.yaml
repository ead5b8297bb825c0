description: Each setting with its own learner, the controls and other learners, on vectors and on teapot images of 64 by 64 pixels.
renderer: direct
# No learner was tuned on the seeds from 1000 on. Each setting has two runs: its own learner and the
# controls have ten seeds on vectors and five on teapots, and the other learners have three.
seeds: [1000, 1001, 1002]
runs:
  - &interventions
    name: interventions
    scm: random_interventions
    metrics: &with_graph [mcc, shd, auroc]
    learners: [fastica, beta_vae, ivae]
  - <<: *interventions
    learners: [interventional, untrained, supervised]
    seeds: &ten [1000, 1001, 1002, 1003, 1004, 1005, 1006, 1007, 1008, 1009]
  - &auxiliary {name: auxiliary, scm: segments, learners: [fastica, beta_vae]}
  - {<<: *auxiliary, learners: [ivae, untrained, supervised], seeds: *ten}
  - &temporal
    name: temporal
    scm: random_dynamics
    metrics: &with_lagged_graph [mcc, lagged_shd, lagged_auroc]
    learners: &for_pairs [fastica, beta_vae, ada_gvae, slow_vae]
  - {<<: *temporal, learners: [citris, untrained, supervised], seeds: *ten}
  - &counterfactuals {name: counterfactual pairs, scm: random_counterfactuals, metrics: *with_graph, learners: *for_pairs}
  - {<<: *counterfactuals, learners: [ilcm, untrained, supervised], seeds: *ten}
  - &laplace {name: Laplace steps, scm: laplace_steps, learners: [fastica, beta_vae, ada_gvae, lejepa]}
  - {<<: *laplace, learners: [slow_vae, untrained, supervised], seeds: *ten}
  - &perturbations
    name: perturbations
    scm: mlp6_single
    set: {views.after.perturb.apply: one}
    learners: *for_pairs
  - {<<: *perturbations, learners: [sparse, untrained, supervised], seeds: *ten}
  - &gaussian {name: Gaussian pairs, scm: gaussian_pairs, metrics: [r2], learners: *for_pairs}
  - {<<: *gaussian, learners: [lejepa, untrained, supervised], seeds: *ten}
  - &sphere {name: sphere, scm: sphere_pairs, metrics: [r2], learners: [fastica, beta_vae, lejepa]}
  - {<<: *sphere, learners: [contrastive, untrained, supervised], seeds: *ten}
  - &content
    name: content
    scm: content_style
    metrics: &by_block [nonlinear_r2.content, nonlinear_r2.style]
    learners: [{name: fastica, dim: 5}, {name: beta_vae, dim: 5}, {name: lejepa, dim: 5}]
  - <<: *content
    learners: [{name: contrastive, dim: 5, similarity: l2}, {name: untrained, dim: 5}, supervised]
    seeds: *ten
  - &partial_views
    name: partial views
    scm: two_sensors
    metrics: *by_block
    learners: [{name: fastica, dim: 2}, {name: beta_vae, dim: 2}]
  - {<<: *partial_views, learners: [{name: contrastive, dim: 3}, {name: untrained, dim: 2}, supervised], seeds: *ten}

  - &teapot_interventions
    name: teapot interventions
    scm: teapot_interventions
    metrics: *with_graph
    learners: [fastica, beta_vae]
  - <<: *teapot_interventions
    # The pretrained model takes patches of 14 pixels. At 224 pixels, it would cost 15 times as much.
    learners: [interventional, untrained, &pretrained {name: pretrained, resolution: 56}, supervised]
    seeds: &five [1000, 1001, 1002, 1003, 1004]
  - &teapot_auxiliary {name: teapot auxiliary, scm: teapot_segments, learners: [fastica, beta_vae]}
  - {<<: *teapot_auxiliary, learners: [ivae, untrained, *pretrained, supervised], seeds: *five}
  - &teapot_temporal
    name: teapot temporal
    scm: teapot_dynamics
    metrics: *with_lagged_graph
    learners: &for_pairs_of_images [fastica, beta_vae, ada_gvae]
  - {<<: *teapot_temporal, learners: [citris, untrained, *pretrained, supervised], seeds: *five}
  - &teapot_counterfactuals
    name: teapot counterfactual pairs
    scm: teapot_counterfactuals
    metrics: *with_graph
    learners: *for_pairs_of_images
  - {<<: *teapot_counterfactuals, learners: [ilcm, untrained, *pretrained, supervised], seeds: *five}
  - &teapot_laplace {name: teapot Laplace steps, scm: teapot_laplace_steps, learners: *for_pairs_of_images}
  - {<<: *teapot_laplace, learners: [slow_vae, untrained, *pretrained, supervised], seeds: *five}
  - &teapot_perturbations
    name: teapot perturbations
    scm: teapot_single
    set: {scene.resolution: 64, splits.train: 4000, splits.test: 1000}
    learners: *for_pairs_of_images
  - {<<: *teapot_perturbations, learners: [sparse, untrained, *pretrained, supervised], seeds: *five}
  - &teapot_gaussian
    name: teapot Gaussian pairs
    scm: teapot_gaussian_pairs
    metrics: [r2.content]
    learners: [{name: fastica, dim: 3}, {name: beta_vae, dim: 3}]
  - <<: *teapot_gaussian
    learners: [{name: lejepa, dim: 3}, {name: untrained, dim: 3}, *pretrained, supervised]
    seeds: *five
  # One of the 12 published recipes, with three seeds for all.
  - name: 3DIdentBox
    scm: hues_positions_rotations
    set: {scene.resolution: 64, splits.train: 8000, splits.val: null, splits.test: 1000}
    metrics: *by_block
    learners: [fastica, beta_vae, ada_gvae, slow_vae, lejepa, contrastive, untrained, *pretrained, supervised]
