# SmoothQuant moves activation outliers into the weights, and GPTQ then quantizes to W8A8.
quant_stage:
  quant_modifiers:
    SmoothQuantModifier:
      smoothing_strength: 0.8
    GPTQModifier:
      ignore: [lm_head]
      scheme: W8A8
