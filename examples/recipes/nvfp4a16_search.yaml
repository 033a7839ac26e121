# NVFP4 weights, each group with the scale that suits it best. It needs no data.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      ignore: [lm_head]
      scheme: NVFP4A16
      weight_observer: nvfp4_expanded_mse
