#pragma once

#include <set>

#include "checkpoint/checkpoint.h"
#include "formats/quantization_config.h"
#include "nn/layers.h"

namespace burnish {

/// A checkpoint seen through a model's description: it finds each module's tensors, dense or
/// quantized, and reads them on request. Nothing that it returns holds a NaN or an infinity; it
/// throws InputError with the tensor's name instead.
class Parameters {
 public:
  /// Throws InputError unless every tensor that `spec` implies has the right type and shape.
  Parameters(Checkpoint checkpoint, const DecoderSpec& spec);

  [[nodiscard]] const Checkpoint& checkpoint() const { return checkpoint_; }
  [[nodiscard]] bool quantized() const { return !quantization_.empty(); }
  /// Whether the model reads a tensor of the checkpoint.
  [[nodiscard]] bool uses(const std::string& tensor) const { return used_.contains(tensor); }

  /// A module's name as the checkpoint spells it, and the name of its dense weight there.
  [[nodiscard]] std::string stored_name(const std::string& module) const;
  [[nodiscard]] std::string weight_name(const std::string& module) const;

  /// A dense weight keeps its stored type, and is always [out, in].
  Linear linear(Backend& backend, const LinearSpec& spec) const;
  Norm norm(Backend& backend, const NormSpec& spec) const;
  /// Rows of an embedding, as F32. Only those are read.
  Tensor embedding_rows(Backend& backend, const std::string& module,
                        std::span<const int32_t> rows) const;

  /// Reads every floating-point tensor that the model uses, a piece at a time. `on_read` hears of
  /// each piece's bytes.
  void check_finite(Backend& backend, const std::function<void(int64_t)>& on_read) const;

 private:
  void require(const TensorInfo& expected);
  void require(const LinearSpec& spec);
  void require(const NormSpec& spec);
  [[nodiscard]] std::string bias_name(const std::string& module) const;
  [[nodiscard]] QuantizedLayer layer_of(const LinearSpec& spec, const Scheme& scheme) const;
  Tensor read(Backend& backend, const std::string& name) const;
  [[noreturn]] void reject_value(const std::string& name, int64_t index) const;

  Checkpoint checkpoint_;
  QuantizationConfig quantization_;
  std::string omitted_prefix_;
  std::map<std::string, std::string> aliases_;  // A tied head's weight is the embedding's.
  std::set<std::string> used_;
};

}  // namespace burnish
