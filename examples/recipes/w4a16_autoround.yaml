# 4-bit weights, whose rounding and clipping are learned block by block. The usual `iters` is 200.
quant_stage:
  quant_modifiers:
    AutoRoundModifier:
      iters: 50
      batch_size: 2
      ignore: [lm_head]
      config_groups:
        group_0:
          targets: [Linear]
          weights: {num_bits: 4, strategy: group, group_size: 64}
