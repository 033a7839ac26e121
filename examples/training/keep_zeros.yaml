# Recovers a pruned model: its zeros stay, and all other weights are trained. Best with --teacher.
sparsity:
  type: static
  init_method: from_zeros
optimizer:
  learning_rate: 3.0e-4
