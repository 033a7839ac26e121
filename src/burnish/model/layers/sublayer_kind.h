#pragma once

#include <map>
#include <memory>
#include <set>

#include "execution/ranks.h"
#include "model/layers/layer_spec.h"

namespace burnish {

class Outline;
struct StageOutline;

/// The names of tensors that have one row for each token, and their widths.
using NamedWidths = std::map<std::string, int64_t>;

/// The counts from which time and memory are estimated. They are per token unless stated.
struct SublayerCost {
  int64_t active_weights = 0;  // The weights that multiply a token.
  int64_t prefill_keys = 0;    // The key or state elements that a token's queries meet, on average.
  int64_t decode_keys = 0;     // The cached key or state elements that one decoding step reads.
  int64_t cache_floats = 0;    // The size of this rank's cache for the whole sequence.
  int64_t activation_floats = 0;  // The peak during a forward pass.
  int64_t training_floats = 0;    // The inner activations that training keeps for backpropagation.
  /// What a tape keeps for routed experts during calibration, on top of `activation_floats`.
  int64_t taped_expert_floats = 0;
};

/// How vLLM's tensor parallelism splits a model's layers. A layer that is not listed is replicated.
struct TensorParallelLayout {
  /// vLLM calls the layers that it splits by outputs column-parallel, and those that it splits by
  /// inputs row-parallel. `kKvHeads` splits the outputs into at most `kv_heads` parts.
  enum Axis { kReplicated, kOutputs, kKvHeads, kInputs };
  struct Split {
    Axis axis = kReplicated;
    int64_t kv_heads = 1;
  };

  /// Splits `projections` by their outputs, and `output`, which follows them, by its inputs.
  void add(const std::vector<LinearSpec>& projections, const LinearSpec& output) {
    for (const LinearSpec& linear : projections) splits[linear.name] = {kOutputs};
    splits[output.name] = {kInputs};
    widths.insert(output.inputs);
  }

  std::map<std::string, Split> splits;
  std::set<std::pair<int64_t, int64_t>> heads;  // The counts of query heads and of KV heads.
  std::set<int64_t> widths;                     // The number of ranks must divide each.
};

/// The computation inside a sublayer, such as attention or an MLP. Each kind is one class in
/// model/sublayers. Nothing lists the kinds: a family uses one by adding it to a block.
class SublayerKind {
 public:
  virtual ~SublayerKind() = default;

  /// Declares the sublayer's stages, folds, tensors and forward pass, in the order in which they
  /// run. The functions that it declares may keep a pointer to this object.
  virtual void outline(Outline& outline) const = 0;
  /// Returns the cost in a sequence of `length` tokens.
  [[nodiscard]] virtual SublayerCost cost(int64_t length) const = 0;

  [[nodiscard]] virtual bool can_shard(int64_t /*rank_count*/) const { return true; }
  /// Returns this rank's shard, or null if every rank runs the whole sublayer.
  [[nodiscard]] virtual std::shared_ptr<SublayerKind> shard(const Ranks& /*ranks*/) const {
    return nullptr;
  }
  virtual void add_vllm_splits(TensorParallelLayout& /*layout*/) const {}

  /// Names the sublayer for an error message, as in "cross-attention in model.layers.3.cross_attn",
  /// if it has no backward pass. Returns an empty string if it has one.
  [[nodiscard]] virtual std::string missing_gradients() const { return ""; }
  /// Returns the entry that transformers' `layer_types` has for such a block, or null.
  [[nodiscard]] virtual const char* layer_type() const { return nullptr; }
  /// Lists the tensors in Batch::named that the sublayer reads from an earlier block.
  [[nodiscard]] virtual NamedWidths received() const { return {}; }
  /// Lists the layers that are in no stage. They are not calibrated, and stay dense by default.
  [[nodiscard]] virtual std::vector<LinearSpec> unobserved_linears() const { return {}; }
  /// If true, a sample without images skips the whole block.
  [[nodiscard]] virtual bool needs_images() const { return false; }
  /// If true, the output replaces the residual stream and is not added to it.
  [[nodiscard]] virtual bool replaces_residual() const { return false; }
};

}  // namespace burnish
