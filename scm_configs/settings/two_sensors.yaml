description: Two mixings that share two of six latents (Yao et al. 2024).
scene: none
model:
  z0..z5: normal(0, 1)
modalities:
  a: {type: mlp, inputs: [z0, z1, z2, z3]}
  b: {type: mlp, inputs: [z0, z1, z4, z5], seed: 1}
blocks: {content: [z0, z1], style: [z2, z3]}
splits: {train: 20_000, test: 2000}
