default_stage:
  default_modifiers:
    SmoothQuantModifier:
      smoothing_strength: 0.8
    RefineModifier:
      ignore: ["lm_head"]
      targets: ["Linear"]
      scheme: W8A8
