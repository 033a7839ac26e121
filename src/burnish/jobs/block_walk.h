#pragma once

#include "jobs/job.h"

namespace burnish {

/// The hidden states of the calibration rows, between two blocks.
using Stream = std::vector<Batch>;

/// Takes rows through a model of which one block is in memory at a time.
class BlockWalk {
 public:
  /// For one sequence, as in jobs/cost.h.
  using PassCost = double (*)(const BlockSpec& block, int64_t length);
  using Watcher = std::function<void(const Batch& batch, size_t stage, const Tensor& input)>;

  BlockWalk(Job& job, const Model& model) : job_(job), model_(model) {}

  /// The input of the first block. So many `copies` of it stay on a device while they leave the job
  /// its `working_bytes`, and wait on the host after that.
  [[nodiscard]] Stream embed(std::span<const TokenRow> rows, int64_t working_bytes,
                             int64_t copies = 1, const std::vector<Turn>& turns = {}) const;

  /// A source that is quantized itself is visited as the dense model that it decodes to.
  void for_each_block(std::string_view activity, const std::function<void(Block& block)>& visit);
  /// Of the block that is being visited.
  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] const BlockSpec& spec() const { return model_.spec().blocks[index_]; }

  /// Runs a stream through that block, and if it `propagates` replaces it with the output.
  /// `watcher` may be null.
  void pass(const Block& block, Stream& stream, bool propagates, PassCost cost,
            const Watcher& watcher);
  /// The batch that it is running.
  [[nodiscard]] const Batch& batch() const { return *batch_; }

 private:
  [[nodiscard]] Block load_dense(int64_t index) const;

  Job& job_;
  const Model& model_;
  int64_t index_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace burnish
