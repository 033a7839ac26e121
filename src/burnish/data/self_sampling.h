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

/// `--dataset self`: rows that a model writes for itself, from its start token and at temperature
/// 1, so that they follow its own distribution. A row runs on past any end-of-text token, as the
/// model's training text did.
class SelfSampling {
 public:
  /// Decoding holds every row's keys and values, so these rows are shorter than a dataset's.
  static constexpr int64_t kDefaultLength = 512;

  /// Throws Error if the model has no start token or does not fit in memory.
  SelfSampling(const Context& context, const Model& model, int64_t length);

  [[nodiscard]] int64_t length() const { return length_; }
  [[nodiscard]] double cost(int64_t rows) const;
  [[nodiscard]] int64_t memory(int64_t rows) const;

  /// Samples all the rows in one batch if memory allows, unless an earlier run has. Rows to
  /// evaluate on come from random streams of their own, so that no seed makes them a run's
  /// calibration rows.
  Split run(Context& context, int64_t calibration_rows, int64_t evaluation_rows, uint64_t seed,
            const SavedSamples& saved = {}) const;

 private:
  Tensor sample(Context& context, int64_t calibration_rows, int64_t evaluation_rows,
                uint64_t seed) const;

  const Model& model_;
  int64_t length_;
  int32_t start_token_ = 0;
  int64_t rows_at_once_ = 0;
};

}  // namespace burnish
