# The range search of w4a16_mse.yaml, with each input channel's error weighted by its activations.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64, observer: imatrix_mse}
