# Half of each row becomes zero, by its weights and their inputs. The rest stay as they are.
prune_stage:
  prune_modifiers:
    WandaPruningModifier:
      sparsity: 0.5
      targets: [Linear]
      ignore: [lm_head]
