# Each group's range is narrowed where that lowers its error. This recipe needs no data.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64, observer: memoryless_mse}
