# Trains a pruned model while its zeros stay fixed. It recovers the most quality with --teacher.
sparsity:
  type: static
  init_method: from_zeros
optimizer:
  learning_rate: 3.0e-4
