#pragma once

// Building blocks of the reference kernels. Sums are taken in double, so that the reference is more
// exact than the back ends that are compared with it.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/backend.h"

namespace burnish::reference {

inline float& at(const Tensor& x, int64_t row, int64_t column) { return x.row<float>(row)[column]; }

template <typename Visit>
void for_each_element(const Tensor& x, Visit visit) {
  for (int64_t i = 0; i < x.rows(); ++i) {
    for (int64_t j = 0; j < x.columns(); ++j) visit(i, j);
  }
}

template <typename Term>
double sum(int64_t count, Term term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

inline double apply(Activation activation, double x) {
  const double limit = activation.limit;
  switch (activation.kind) {
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kGelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kIdentity: return x;
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    case Activation::kSoftCap: return limit * std::tanh(x / limit);
    case Activation::kClamp: return std::clamp(x, -limit, limit) + activation.shift;
    case Activation::kCappedSwish:
      return std::min(x, limit) / (1 + std::exp(-Activation::kSwishGain * std::min(x, limit)));
    case Activation::kCappedSilu: return std::min(x / (1 + std::exp(-x)), limit);
    case Activation::kSiluOfCapped: return apply(Activation::kSilu, std::min(x, limit));
    case Activation::kReciprocal: return 1 / (x + activation.shift);
    case Activation::kSignedRoot:
      return x == 0 ? 0 : std::copysign(std::sqrt(std::max(std::fabs(x), limit)), x);
    case Activation::kReluSquared: return x < 0 ? 0 : x * x;
    case Activation::kSoftplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x)));
    case Activation::kExp:
      return x < Activation::kMinExponent ? 0
                                          : std::exp(std::min<double>(x, Activation::kMaxExponent));
    case Activation::kRelu: break;
  }
  return std::max(x, 0.0);
}

inline std::vector<double> log_softmax(std::vector<double> x) {
  const double top = *std::max_element(x.begin(), x.end());
  const double total = sum(std::ssize(x), [&](int64_t k) { return std::exp(x[k] - top); });
  for (double& value : x) value -= top + std::log(total);
  return x;
}

inline std::vector<double> row_of(const Tensor& x, int64_t row) {
  return {x.row<float>(row), x.row<float>(row) + x.columns()};
}

/// These back ends have no state, so all callers share them.
SparseBackend& sparse_backend();
TrainingBackend& training_backend();

}  // namespace burnish::reference
