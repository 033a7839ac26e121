#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/tensor_store.h"
#include "quant/schemes/scheme.h"

namespace burnish {

struct Format;
struct LayerTensor;

/// Of a linear layer.
enum class Side { kInput, kOutput };
inline constexpr std::array kSides = {Side::kInput, Side::kOutput};

/// How a linear layer is quantized and stored.
struct Encoding {
  Scheme weights;
  std::optional<Scheme> inputs;
  const Format* format = nullptr;
  std::optional<Scheme> outputs;

  bool operator==(const Encoding&) const = default;

  [[nodiscard]] const std::optional<Scheme>& at(Side side) const {
    return side == Side::kInput ? inputs : outputs;
  }
  /// Whether a scale of that side is stored, and so has to be measured on data.
  [[nodiscard]] bool has_scale(Side side) const {
    return at(side) && (!at(side)->dynamic || at(side)->grid.scaling == Scaling::kNested);
  }

  /// "pack-quantized: int4, groups of 128".
  [[nodiscard]] std::string description() const;
};

/// What one of a layer's tensors holds. No layer has two with the same, but for kOther.
enum class TensorRole { kCodes, kScales, kZeroPoints, kGlobalScale, kOther };

/// One quantized weight: all that decides the names, types and shapes of its tensors.
struct QuantizedLayer {
  std::string module;  // As the checkpoint spells it, such as "model.layers.0.mlp.up_proj".
  Encoding encoding;
  int64_t rows = 0;
  int64_t columns = 0;
  DType dtype = DType::kF32;  // Of plain scales.
  bool scattered = false;     // A table says which group each column is in.

  // What only other tools' formats have.
  bool lists_groups = false;  // There is such a table, even if it is the plain order.
  int64_t stack = 0;          // If not 0, the rows are those of so many experts, one after another.
  int64_t outliers = 0;       // Single weights that are stored apart.
  int64_t outlier_rows = 0;

  [[nodiscard]] const Scheme& scheme() const { return encoding.weights; }
  [[nodiscard]] const Format& format() const { return *encoding.format; }
  [[nodiscard]] std::vector<LayerTensor> tensors() const;
  /// The layer must have one.
  [[nodiscard]] LayerTensor tensor(TensorRole holds) const;
  /// "<module>.<suffix>", or the suffix alone for a layer with no name.
  [[nodiscard]] std::string name(std::string_view suffix) const {
    return module + (module.empty() ? "" : ".") + std::string(suffix);
  }
  /// As far as its name tells. Any other layer is linear.
  [[nodiscard]] bool is_embedding() const {
    return (module.find("embed", module.rfind('.') + 1) != std::string::npos &&
            !module.ends_with("embed_out")) ||
           module.ends_with("wte") || module.ends_with("wpe");
  }
  /// The shape of QuantParams::scales.
  [[nodiscard]] Shape parts() const { return scheme().part().count_in(rows, columns); }
};

/// One of a layer's tensors.
struct LayerTensor : TensorInfo {
  TensorRole holds = TensorRole::kOther;
  /// Its bytes follow the weight's rows, so a slab of rows has a range of it to itself.
  bool by_rows = false;
};

/// A way of storing a quantized weight as tensors. Nothing else knows their names.
struct Format {
  std::string_view name;
  /// The ending of a tensor's name that shows a layer to be stored in this way.
  std::string_view marker;
  bool (*holds)(const Scheme& scheme);

  /// Completes a layer, of which the module and the encoding are known, from its tensors.
  void (*measure)(const TensorStore& store, QuantizedLayer& layer);
  std::vector<LayerTensor> (*layout)(const QuantizedLayer& layer);

  /// Both use the order of `layout`, and work on a slab of the layer's rows; see
  /// quant/weights/slabs.h. They throw InputError for contents that are wrong or cannot be held.
  /// `store` may be null.
  std::vector<Tensor> (*store)(Backend& backend, const QuantizedLayer& layer,
                               const QuantizedWeight& weight);
  Weight (*load)(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors);

  /// Its global scales multiply, where those of compressed-tensors divide.
  bool reciprocal_scales = false;
  /// A box of whole words and parts, cut out of its tensors, is a layer in the same format.
  bool divisible = true;
  /// For `check`: throws InputError for a table that only the format can judge. It may be null.
  void (*verify)(Backend& backend, const TensorStore& store, const QuantizedLayer& layer) = nullptr;
};

/// The formats of compressed-tensors.
const Format& pack_quantized_format();
const Format& padded_pack_quantized_format();
const Format& int_quantized_format();
const Format& float_quantized_format();
const Format& naive_quantized_format();
const Format& nvfp4_format();
const Format& mxfp4_format();
const Format& mxfp6_format();
const Format& mxfp8_format();
const Format& marlin24_format();
/// Why that could not hold a layer, even if it were 2:4. Empty if it could.
std::string marlin24_misfit(const QuantizedLayer& layer);

/// Other tools' formats that more than one method uses. GPTQ has the versions 1 and 2.
const Format& awq_format();
const Format& gptq_format(int version);
const Format& modelopt_nvfp4_format();

/// The one that a config's `format` entry names. Throws InputError with the valid names.
const Format& find_format(const Json& name);

/// The one that compressed-tensors uses when none is named. Null if none holds the weights.
const Format* default_format(const Scheme& weights, bool quantizes_inputs);

/// The format in which vLLM's GPU kernels take a scheme. Unlike default_format, it packs integer
/// weights with quantized inputs too, unless they suit the W8A8 kernels.
const Format* vllm_format(const Scheme& weights, const std::optional<Scheme>& inputs);

/// One of llm-compressor's presets, in any letter case, with its default_format. Throws InputError
/// with the valid names.
Encoding find_preset(const std::string& name);
std::vector<std::string> preset_names();

}  // namespace burnish
