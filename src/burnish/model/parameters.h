#pragma once

#include <set>

#include "model/layers/layers.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {

/// One of a model's tensors in memory, dense and F32. A linear layer's weight is [out, in].
struct HeldTensor {
  std::string name;         // The name in transformers.
  TensorInfo stored;        // The name, type and shape in a dense checkpoint.
  bool transposed = false;  // A dense checkpoint stores the weight [in, out].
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
  /// Reports a flaw to `weights` for each tensor that `spec` implies and that is missing, or has
  /// the wrong type or shape. After a fatal flaw, nothing may be read.
  Parameters(std::shared_ptr<const StoredWeights> weights, const DecoderSpec& spec);

  [[nodiscard]] const StoredWeights& weights() const { return *weights_; }
  [[nodiscard]] const Checkpoint& checkpoint() const { return weights_->checkpoint(); }
  /// Returns whether the model reads this stored tensor.
  [[nodiscard]] bool uses(const std::string& tensor) const { return used_.contains(tensor); }
  /// Returns whether the tensor is in the head of a classifier or a reward model, which is never
  /// run.
  [[nodiscard]] bool in_task_head(const std::string& tensor) const {
    return task_head_.contains(tensor);
  }

  /// These return the checkpoint's names for a module, its dense weight and its bias.
  [[nodiscard]] std::string stored_name(const std::string& module) const;
  [[nodiscard]] std::string weight_name(const std::string& module) const;
  [[nodiscard]] std::string bias_name(const std::string& module) const;
  /// Returns null unless the module is an expert's layer inside a stacked tensor. Such a module has
  /// no tensors under its own name.
  [[nodiscard]] const StackedLayer* find_stacked(const std::string& module) const;
  /// Returns the stored tensor that holds the module's weight or bias.
  [[nodiscard]] const StoredWeight& stored(const std::string& module, bool bias = false) const;
  /// Returns the type of the module's weight, or the type that it dequantizes to.
  [[nodiscard]] DType weight_type(const std::string& module) const { return stored(module).dtype; }

  /// From now on, a layer with a `cut` is loaded as a shard that these ranks run together.
  void share_among(Ranks& ranks) { ranks_ = &ranks; }
  /// Returns null unless `share_among` has been called.
  [[nodiscard]] Ranks* ranks() const { return ranks_; }

  /// A dense weight keeps its stored type, and is always [out, in].
  Linear linear(Backend& backend, const LinearSpec& spec) const;
  Norm norm(Backend& backend, const NormSpec& spec) const;
  std::optional<Norm> norm(Backend& backend, const std::optional<NormSpec>& spec) const;
  /// Reads one of Outline::tensors or Tower::tensors, as F32.
  Tensor tensor(Backend& backend, const std::string& name) const {
    return vector(backend, stored_name(name));
  }
  /// Reads a tensor that holds a single value.
  float scalar(Backend& backend, const std::string& name) const;
  /// Reads one of Outline::integer_tensors. Throws InputError if a value is outside `range`.
  [[nodiscard]] std::vector<int64_t> integers(const std::string& name, Interval range) const;
  QkvHooks hooks(Backend& backend, const QkvSpec& spec) const;
  /// Reads only these rows of an embedding, as F32.
  Tensor embedding_rows(ComputeContext compute, const std::string& module,
                        std::span<const int32_t> rows) const;

  /// Lists the tensors that the language model uses, in order and without values. A tied head is
  /// not listed.
  [[nodiscard]] std::vector<HeldTensor> list(const DecoderSpec& spec) const;
  /// Reads every tensor, dequantized. The functions above then return the tensors in memory.
  void hold(Backend& backend, const DecoderSpec& spec);
  [[nodiscard]] const std::vector<HeldTensor>& held() const { return held_; }

 private:
  /// Returns whether a tied head is stored as a second copy of the embedding.
  [[nodiscard]] bool repeats_embedding(const DecoderSpec& spec) const;
  /// Returns an undefined tensor unless `hold` has read it.
  [[nodiscard]] Tensor find_held(const std::string& stored_name) const;
  Tensor vector(Backend& backend, const std::string& name) const;
  void require(const TensorInfo& expected);
  void require(const LinearSpec& spec);
  void require(const LinearSpec& spec, const StackedLayer& layer);
  void require(const NormSpec& spec);
  void require_embedding(const std::string& module, const Shape& shape);
  void require(const BlockSpec& spec);
  void find_task_head();
  void load_transforms(const DecoderSpec& spec);
  [[nodiscard]] std::vector<TensorInfo> scale_layout(const QkvSpec& spec, HeadKind kind) const;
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
