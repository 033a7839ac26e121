#pragma once

#include <set>

#include "formats/stored_weights.h"
#include "nn/layers.h"

namespace burnish {

/// A checkpoint seen through a model's description: it finds each module's tensors, dense or
/// quantized, and reads them on request. Nothing that it returns holds a NaN or an infinity; it
/// throws InputError with the tensor's name instead.
class Parameters {
 public:
  /// Throws InputError unless every tensor that `spec` implies has the right type and shape.
  Parameters(std::shared_ptr<const StoredWeights> weights, const DecoderSpec& spec);

  [[nodiscard]] const StoredWeights& weights() const { return *weights_; }
  [[nodiscard]] const Checkpoint& checkpoint() const { return weights_->checkpoint(); }
  /// Whether the model reads one of the stored weights.
  [[nodiscard]] bool uses(const std::string& tensor) const { return used_.contains(tensor); }

  /// A module's name as the checkpoint spells it, and the name of its dense weight there.
  [[nodiscard]] std::string stored_name(const std::string& module) const;
  [[nodiscard]] std::string weight_name(const std::string& module) const;
  [[nodiscard]] std::string bias_name(const std::string& module) const;
  /// The type of that weight, or the one that it decodes to.
  [[nodiscard]] DType weight_type(const std::string& module) const {
    return weights_->find(weight_name(module))->dtype;
  }

  /// A dense weight keeps its stored type, and is always [out, in].
  Linear linear(Backend& backend, const LinearSpec& spec) const;
  Norm norm(Backend& backend, const NormSpec& spec) const;
  HeadPorts ports(Backend& backend, const AttentionSpec& spec) const;
  /// Rows of an embedding, as F32. Only those are read.
  Tensor embedding_rows(Backend& backend, const std::string& module,
                        std::span<const int32_t> rows) const;

 private:
  void require(const TensorInfo& expected);
  void require(const LinearSpec& spec);
  void require(const NormSpec& spec);
  void require_embedding(const std::string& module, const Shape& shape);
  void require(const AttentionSpec& spec);
  void load_turns(const DecoderSpec& spec);
  [[nodiscard]] std::vector<TensorInfo> scale_layout(const AttentionSpec& spec,
                                                     HeadKind kind) const;
  Tensor read(Backend& backend, const std::string& name) const;

  std::shared_ptr<const StoredWeights> weights_;
  std::string omitted_prefix_;
  std::map<std::string, std::string> aliases_;  // A tied head's weight is the embedding's.
  std::set<std::string> used_;
  Turns turns_;
};

}  // namespace burnish
