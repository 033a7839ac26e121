#pragma once

#include "data/sampling.h"
#include "execution/context.h"
#include "model/model.h"

namespace burnish {

/// Where a job that can resume keeps the samples that its model wrote.
struct SavedSamples {
  Tensor tokens;  // I32 [samples, length] from an earlier run, or undefined.
  std::function<void(const Tensor& tokens)> save;
};

/// Implements `--dataset self`. The model generates samples from its start token at temperature 1,
/// so that they follow its own distribution. A sample continues past any end-of-text token, as the
/// model's training text did.
class SelfSampling {
 public:
  /// Generation holds every sample's KV cache, so these samples are shorter than a dataset's.
  static constexpr int64_t kDefaultLength = 512;

  /// Throws Error if the model has no start token or does not fit in memory.
  SelfSampling(const Context& context, const Model& model, int64_t length);

  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] double cost(int64_t samples) const;
  [[nodiscard]] int64_t memory(int64_t samples) const;

  /// Generates all the samples, in one batch if memory allows, unless an earlier run saved them.
  /// Evaluation samples use separate random streams, so that no seed makes them equal to any run's
  /// calibration samples.
  Split run(Context& context, int64_t calibration_samples, int64_t evaluation_samples,
            uint64_t seed, const SavedSamples& saved = {}) const;

 private:
  Tensor generate_tokens(Context& context, int64_t calibration_samples, int64_t evaluation_samples,
                         uint64_t seed) const;

  const Model& model_;
  int64_t length_;
  int32_t start_token_ = 0;
  int64_t batch_size_ = 0;
};

}  // namespace burnish
