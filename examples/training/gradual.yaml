# Prunes a dense model by magnitude, a little at a time, over the first 300 steps.
sparsity:
  type: gmp
  init_method: topk
  schedule: {freq: 20, stop: 301}
  sparsity: {type: cubic, final: 0.5, stop: 300}
