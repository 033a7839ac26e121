# SparseGPT prunes half of the weights, with no fixed pattern.
prune_stage:
  prune_modifiers:
    SparseGPTModifier:
      sparsity: 0.5
      targets: [Linear]
      ignore: [lm_head]
