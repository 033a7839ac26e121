# Rotations spread outliers over many weights. These two are folded into the weights, so any runtime
# can load the result. Compare it with plain round-to-nearest: a small model may do worse.
quant_stage:
  quant_modifiers:
    SpinQuantModifier:
      rotations: [R1, R2]
      transform_block_size: 64
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64}
