# Two of every four weights become zero, and the others make up for them.
prune_stage:
  prune_modifiers:
    SparseGPTModifier:
      sparsity: 0.5
      mask_structure: "2:4"
      targets: [Linear]
      ignore: [lm_head]
