# FP8 for attention and the KV cache, and NVFP4 for the MLP.
quant_stage:
  quant_modifiers:
    QuantizationModifier:
      scheme:
        FP8_DYNAMIC: ['re:.*self_attn\..*_proj$']
        NVFP4A16: ['re:.*mlp\..*_proj$']
      kv_cache_scheme: {num_bits: 8, type: float, strategy: tensor, observer: static_minmax}
