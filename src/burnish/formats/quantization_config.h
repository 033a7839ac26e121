#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/format.h"
#include "formats/selector.h"

namespace burnish {

/// How one module is stored.
struct Encoding {
  Scheme scheme;
  const Format* format = nullptr;
};

/// The `quantization_config` section of a model's config, in compressed-tensors' dialect.
class QuantizationConfig {
 public:
  /// Takes the whole model config; without the section, nothing is quantized. Throws InputError
  /// for anything that would change the model's output and that this version does not apply.
  explicit QuantizationConfig(const Json& model_config);

  /// The model config of a checkpoint in which all linear layers but `dense` have one encoding.
  static Json add_to(const Json& model_config, const Encoding& encoding,
                     const std::vector<std::string>& dense);

  [[nodiscard]] bool empty() const { return targets_.empty(); }

  /// Nothing if that linear layer is dense.
  [[nodiscard]] std::optional<Encoding> encoding_of(const std::string& module) const;

 private:
  struct Target {
    Selector selector;
    Encoding encoding;
  };

  std::vector<Target> targets_;  // Sorted by their text.
  std::vector<Selector> ignore_;
};

/// The class name that selects every linear layer.
inline constexpr const char* kLinearClass = "Linear";

}  // namespace burnish
