# Smoothing that depends only on the activations, followed by round-to-nearest.
quant_stage:
  quant_modifiers:
    LogarithmicEqualizationModifier: {}
    QuantizationModifier:
      ignore: [lm_head]
      scheme: W8A8
