#include "training/sparsity/masks.h"

#include <cstring>

#include "base/threads.h"
#include "ops/ops.h"

namespace burnish::masks {
namespace {

// SplitMix64's output function (Steele, Lea and Flood, 2014).
uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace

int64_t kept_count(double sparsity, int64_t count) {
  const float kept = (1 - static_cast<float>(sparsity)) * static_cast<float>(count);
  return sparsity <= 0 ? count : std::clamp<int64_t>(static_cast<int64_t>(kept), 0, count);
}

Tensor all_kept(Backend& backend, const Shape& shape) {
  const Tensor mask = backend.staging(DType::kI8, shape);
  std::memset(mask.row(0), 1, mask.storage_bytes());
  return backend.upload(mask);
}

Tensor noise(Backend& backend, const Shape& shape, uint64_t seed) {
  const Tensor values = backend.staging(DType::kF32, shape);
  auto* out = values.row<float>(0);
  parallel_for(element_count(shape), grain_for(1), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      out[i] =
          static_cast<float>(static_cast<int32_t>(scramble(seed + i * 0x9e3779b97f4a7c15) >> 33));
  });
  return backend.upload(values);
}

Tensor top(Backend& backend, const Tensor& scores, double sparsity) {
  return ops::keep_largest(backend, scores, {},
                           kept_count(sparsity, element_count(scores.shape())));
}

Tensor drop_minimum(Backend& backend, const Tensor& scores, const Tensor& mask, double share) {
  return ops::keep_largest(backend, ops::masked(backend, scores, mask), {},
                           kept_count(share, ops::count_nonzeros(backend, mask)));
}

Tensor grow_maximum(Backend& backend, const Tensor& scores, const Tensor& mask, double sparsity) {
  const int64_t wanted = kept_count(sparsity, element_count(scores.shape()));
  if (wanted <= ops::count_nonzeros(backend, mask)) return mask;
  const Tensor raised = ops::copy(backend, scores);
  // This bit pattern ranks above every magnitude, so the kept weights stay.
  backend.sparse().masked_fill(mask, true, std::bit_cast<float>(INT32_MAX), raised);
  return ops::keep_largest(backend, raised, {}, wanted);
}

}  // namespace burnish::masks
