#pragma once

#include "algorithms/smoothing.h"
#include "nn/block.h"

namespace burnish {

/// Chooses among a smoother's proposals for one stage, by running the attention or the MLP that it
/// starts with each of them.
class Contest {
 public:
  /// `changed` has the index in the stage of each of a proposal's weights. `block` must outlive
  /// this.
  Contest(Block& block, size_t stage, std::vector<size_t> changed, std::vector<Proposal> proposals);

  /// `input` is what the stage prepared from `batch`. With one proposal there is nothing to do.
  void observe(Backend& backend, const Batch& batch, const Tensor& input);

  /// The first of those with the least squared error so far.
  [[nodiscard]] const std::vector<float>& winner() const;

 private:
  Tensor finish(Backend& backend, const Batch& batch, std::vector<Tensor> outputs) const;

  Block& block_;
  size_t stage_;
  std::vector<size_t> changed_;
  std::vector<Proposal> proposals_;
  std::vector<double> errors_;
};

}  // namespace burnish
