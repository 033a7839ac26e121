# Starts sparse, and moves weights to where the gradient is largest. The MLPs are pruned more.
sparsity:
  type: rigl
  init_method: topk
  schedule: {freq: 25, stop: 750}
  drop_fraction: {type: cosine, init: 0.3, half_period: 750}
  sparsity: 0.4
  param_name_patterns:
    'self_attn.*weight':
    'mlp.*weight':
      sparsity: 0.6
lr_schedule: {type: linear, warmup_steps: 20}
