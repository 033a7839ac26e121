# Half of the weights become zero, wherever that costs least.
prune_stage:
  prune_modifiers:
    SparseGPTModifier:
      sparsity: 0.5
      targets: [Linear]
      ignore: [lm_head]
