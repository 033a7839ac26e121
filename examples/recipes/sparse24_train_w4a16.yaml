# Prunes to 2:4, trains with that mask and the dense model as the teacher, and quantizes to 4 bits.
# Run it with --steps.
prune_stage:
  prune_modifiers:
    SparseGPTModifier:
      mask_structure: "2:4"
      ignore: [lm_head]
train_stage:
  train_modifiers:
    ConstantPruningModifier:
      targets: [Linear]
      ignore: [lm_head]
    OutputDistillationModifier:
      targets: [lm_head]
      orig_scale: 1  # The weight of the next-token loss.
quant_stage:
  quant_modifiers:
    GPTQModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64}
