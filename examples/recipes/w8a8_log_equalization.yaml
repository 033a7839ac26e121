# Smoothing that depends on the inputs alone, and then rounding to nearest.
quant_stage:
  quant_modifiers:
    LogarithmicEqualizationModifier: {}
    QuantizationModifier:
      ignore: [lm_head]
      scheme: W8A8
