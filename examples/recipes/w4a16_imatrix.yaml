# The same search, with each column's error weighed by how active its input is.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64, observer: imatrix_mse}
