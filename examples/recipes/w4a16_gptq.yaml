# Four-bit weights by GPTQ. Groups of 64 suit small models; use 128 where every width allows it.
quant_stage:
  quant_modifiers:
    GPTQModifier:
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, group_size: 64}
