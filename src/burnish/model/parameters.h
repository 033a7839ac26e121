#pragma once

#include <set>

#include "model/layers/layers.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {

/// One of a model's tensors in memory, dense and F32. A linear layer's weight is [out, in].
struct HeldTensor {
  std::string name;         // As transformers gives it.
  TensorInfo stored;        // As a dense checkpoint has it.
  bool transposed = false;  // There.
  Tensor values;

  [[nodiscard]] Shape shape() const {
    return transposed ? Shape{stored.shape[1], stored.shape[0]} : stored.shape;
  }
};

/// A checkpoint seen through a model's description: it finds each module's tensors, dense or
/// quantized, and reads them on request. Nothing that it returns holds a NaN or an infinity; it
/// throws InputError with the tensor's name instead.
class Parameters {
 public:
  /// It is one of the weights' flaws unless every tensor that `spec` implies has the right type and
  /// shape. After a ruinous one, nothing may be read.
  Parameters(std::shared_ptr<const StoredWeights> weights, const DecoderSpec& spec);

  [[nodiscard]] const StoredWeights& weights() const { return *weights_; }
  [[nodiscard]] const Checkpoint& checkpoint() const { return weights_->checkpoint(); }
  /// Whether the model reads one of the stored weights.
  [[nodiscard]] bool uses(const std::string& tensor) const { return used_.contains(tensor); }
  /// Whether it belongs to the head of a classifier or a reward model, which is never run.
  [[nodiscard]] bool in_task_head(const std::string& tensor) const {
    return task_head_.contains(tensor);
  }

  /// A module's name as the checkpoint spells it, and the name of its dense weight there.
  [[nodiscard]] std::string stored_name(const std::string& module) const;
  [[nodiscard]] std::string weight_name(const std::string& module) const;
  [[nodiscard]] std::string bias_name(const std::string& module) const;
  /// Null unless the module is an expert's, within a stack. It then has no tensors of those names.
  [[nodiscard]] const StackedLayer* find_stacked(const std::string& module) const;
  /// What holds its weight, or its bias.
  [[nodiscard]] const StoredWeight& stored(const std::string& module, bool bias = false) const;
  /// The type of that weight, or the one that it decodes to.
  [[nodiscard]] DType weight_type(const std::string& module) const { return stored(module).dtype; }

  /// From now on, layers with a cut are parts of one that all these ranks run.
  void share_among(Ranks& ranks) { ranks_ = &ranks; }
  /// Null before that.
  [[nodiscard]] Ranks* ranks() const { return ranks_; }

  /// A dense weight keeps its stored type, and is always [out, in].
  Linear linear(Backend& backend, const LinearSpec& spec) const;
  Norm norm(Backend& backend, const NormSpec& spec) const;
  std::vector<Linear> linears(Backend& backend, const std::vector<LinearSpec>& specs) const;
  std::optional<Norm> norm(Backend& backend, const std::optional<NormSpec>& spec) const;
  /// One of BlockSpec::other_tensors or of a tower's, as F32.
  Tensor tensor(Backend& backend, const std::string& name) const {
    return vector(backend, stored_name(name));
  }
  /// The tanh of one with a single value.
  float gate(Backend& backend, const std::string& name) const;
  HeadPorts ports(Backend& backend, const AttentionSpec& spec) const;
  /// Rows of an embedding, as F32. Only those are read.
  Tensor embedding_rows(ComputeContext compute, const std::string& module,
                        std::span<const int32_t> rows) const;

  /// All the tensors that the language model uses, in its order and with no values. A tied head is
  /// not one.
  [[nodiscard]] std::vector<HeldTensor> list(const DecoderSpec& spec) const;
  /// Reads every tensor, after which the functions above give those. Nothing is quantized any more.
  void hold(Backend& backend, const DecoderSpec& spec);
  [[nodiscard]] const std::vector<HeldTensor>& held() const { return held_; }

 private:
  /// Whether a tied head is stored as a second copy of the embedding.
  [[nodiscard]] bool repeats_embedding(const DecoderSpec& spec) const;
  /// Undefined unless it is held.
  [[nodiscard]] Tensor find_held(const std::string& stored_name) const;
  Tensor vector(Backend& backend, const std::string& name) const;
  void require(const TensorInfo& expected);
  void require(const LinearSpec& spec);
  void require(const LinearSpec& spec, const StackedLayer& layer);
  void require(const NormSpec& spec);
  void require_embedding(const std::string& module, const Shape& shape);
  void require(const BlockSpec& spec);
  void require(const AttentionSpec& spec);
  void find_task_head();
  void load_transforms(const DecoderSpec& spec);
  [[nodiscard]] std::vector<TensorInfo> scale_layout(const AttentionSpec& spec,
                                                     HeadKind kind) const;
  Tensor read(Backend& backend, const std::string& name) const;

  std::shared_ptr<const StoredWeights> weights_;
  std::string omitted_prefix_;
  std::map<std::string, std::string> aliases_;  // A tied head's weight is the embedding's.
  std::set<std::string> used_;
  std::set<std::string> task_head_;
  std::map<std::string, StackedLayer> stacked_;
  Ranks* ranks_ = nullptr;
  ModelTransforms transforms_;
  std::vector<HeldTensor> held_;
  std::map<std::string, size_t> held_index_;
};

}  // namespace burnish
