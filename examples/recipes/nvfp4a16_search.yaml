# NVFP4 weights, with a search for each group's best scale. This recipe needs no data.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      ignore: [lm_head]
      scheme: NVFP4A16
      weight_observer: nvfp4_expanded_mse
