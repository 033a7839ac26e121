# 2:4 weights in FP8, stored without their zeros. Current runtimes do not read such files.
compress_stage:
  compress_modifiers:
    WandaPruningModifier:
      mask_structure: "2:4"
      ignore: [lm_head]
    QuantizationModifier:
      scheme: FP8_DYNAMIC
      ignore: [lm_head]
    SparseStorageModifier:
      format: sparse-24-bitmask
      ignore: ['re:model\.layers\.0\.']
