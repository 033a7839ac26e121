#pragma once

#include "backend/cuda/kernels/teams.h"

namespace burnish::cuda {

/// An argmax reduction. The first index wins a tie.
struct Peak {
  float value = -INFINITY;
  int index = 0;

  BURNISH_DEVICE Peak& operator+=(Peak other) {
    if (other.value > value || (other.value == value && other.index < index)) *this = other;
    return *this;
  }
};

template <typename Total, typename Term>
BURNISH_DEVICE Total row_total(int size, Term term) {
  return team_sum<Total>(thread_index(), kBlock, 0, size, term);
}

BURNISH_DEVICE Peak peak_of(const float* logits, int size) {
  return row_total<Peak>(size, [&](int i) { return Peak{logits[i], i}; });
}

/// The softmax of a row of logits. All the threads of the block must construct it together.
struct Softmax {
  BURNISH_DEVICE Softmax(const float* logits, int size)
      : logits(logits), peak(peak_of(logits, size)) {
    total = row_total<double>(size, [this](int i) { return weight(i); });
  }

  [[nodiscard]] BURNISH_DEVICE double weight(int i) const {
    return std::exp(logits[i] - peak.value);
  }
  /// Returns the log-sum-exp. A logit minus this is its log-probability.
  [[nodiscard]] BURNISH_DEVICE double offset() const { return peak.value + std::log(total); }

  const float* logits;
  Peak peak;
  double total = 0;
};

BURNISH_DEVICE void run(const Score& kernel) {
  const int row = block_index();
  const int size = kernel.logits.columns;
  const int target = kernel.targets[row];
  const Softmax q(kernel.logits.row(row), size);
  TokenScore score{.loss = q.offset() - q.logits[target]};
  if (kernel.reference.defined()) {
    const Softmax p(kernel.reference.row(row), size);
    const auto gaps = row_total<double>(
        size, [&](int i) { return p.weight(i) * (double{p.logits[i]} - q.logits[i]); });
    score.reference_loss = p.offset() - p.logits[target];
    score.kl = gaps / p.total - (p.offset() - q.offset());
    score.agrees = p.peak.index == q.peak.index;
  }
  if (thread_index() == 0) kernel.scores[row] = score;
}

// Each thread sums one stretch of the vocabulary, so that thread 0 has to search only one stretch.
BURNISH_DEVICE void run(const SampleTokens& kernel) {
  const int row = block_index();
  const int size = kernel.logits.columns;
  const float* logits = kernel.logits.row(row);
  const Peak peak = peak_of(logits, size);
  const float sharpness = 1 / kernel.temperature;
  if (!std::isfinite(sharpness)) {
    if (thread_index() == 0) kernel.tokens[row] = peak.index;
    return;
  }
  const auto weight = [&](int i) -> double {
    return std::exp((logits[i] - peak.value) * sharpness);
  };
  const int length = (size + kBlock - 1) / kBlock;
  BURNISH_BLOCK_MEMORY double stretches[kBlock];
  double own = 0;
  for (int i = thread_index() * length; i < std::min((thread_index() + 1) * length, size); ++i)
    own += weight(i);
  stretches[thread_index()] = own;
  double rest = kernel.draws[row] * team_total(own);
  if (thread_index() > 0) return;
  int token = 0;
  for (; token + length < size && stretches[token / length] <= rest; token += length)
    rest -= stretches[token / length];
  for (; token + 1 < size && weight(token) <= rest; ++token) rest -= weight(token);
  kernel.tokens[row] = token;
}

}  // namespace burnish::cuda
