# Each layer's input is rotated at inference time. The runtime must support online rotations.
quant_stage:
  quant_modifiers:
    QuIPModifier:
      transform_type: hadamard
      transform_block_size: 64
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64}
