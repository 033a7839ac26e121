# Wanda prunes half of each output channel, scored by weights and activations. The remaining weights
# do not change.
prune_stage:
  prune_modifiers:
    WandaPruningModifier:
      sparsity: 0.5
      targets: [Linear]
      ignore: [lm_head]
