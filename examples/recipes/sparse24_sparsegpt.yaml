# SparseGPT prunes two of every four weights, and updates the others to compensate.
prune_stage:
  prune_modifiers:
    SparseGPTModifier:
      sparsity: 0.5
      mask_structure: "2:4"
      targets: [Linear]
      ignore: [lm_head]
