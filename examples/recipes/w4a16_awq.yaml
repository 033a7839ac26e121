# AWQ rescales each layer's input channels, and the next modifier quantizes with round-to-nearest.
quant_stage:
  quant_modifiers:
    AWQModifier: {}
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64, symmetric: false}
