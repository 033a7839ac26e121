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

/// Selects the input or the output activations of a linear layer.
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
  /// Whether a scale is stored for the activations on `side`. Such a scale needs calibration data.
  [[nodiscard]] bool has_scale(Side side) const {
    return at(side) && (!at(side)->dynamic || at(side)->has_global_scale());
  }

  /// Returns a text such as "pack-quantized: int4, groups of 128".
  [[nodiscard]] std::string description() const;
};

/// What one of a layer's tensors holds. Each role except kOther occurs at most once in a layer.
enum class TensorRole { kCodes, kScales, kZeroPoints, kGlobalScale, kOther };

/// Describes one quantized weight, with everything that determines the names, dtypes and shapes of
/// its tensors. Rows are output channels, and columns are input features.
struct QuantizedLayer {
  std::string module;  // The name in the checkpoint, such as "model.layers.0.mlp.up_proj".
  Encoding encoding;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The dtype of the scales, unless the format fixes it as NVFP4 and the MX formats do.
  DType dtype = DType::kF32;
  /// Whether a `g_idx` assigns columns to groups out of order, as with GPTQ's act-order.
  bool scattered = false;

  // Only other tools' formats use the remaining fields.
  bool lists_groups = false;  // Whether a `g_idx` is stored, even if it is in the trivial order.
  int64_t stack = 0;  // If this is not 0, the rows are the concatenated rows of this many experts.
  int64_t outliers = 0;  // The number of outlier weights that are stored separately.
  int64_t outlier_rows = 0;

  [[nodiscard]] const Scheme& scheme() const { return encoding.weights; }
  [[nodiscard]] const Format& format() const { return *encoding.format; }
  [[nodiscard]] std::vector<LayerTensor> tensors() const;
  /// Returns the tensor with this role, which must exist.
  [[nodiscard]] LayerTensor tensor(TensorRole holds) const;
  /// Returns "<module>.<suffix>", or the suffix alone for a layer with no name.
  [[nodiscard]] std::string name(std::string_view suffix) const {
    return module + (module.empty() ? "" : ".") + std::string(suffix);
  }
  /// Whether the module's name is that of an embedding. Any other layer is taken to be linear.
  [[nodiscard]] bool is_embedding() const {
    return (module.find("embed", module.rfind('.') + 1) != std::string::npos &&
            !module.ends_with("embed_out")) ||
           module.ends_with("wte") || module.ends_with("wpe");
  }
  /// The shape of QuantParams::scales.
  [[nodiscard]] Shape scales_shape() const {
    return scheme().group_shape().count_in(rows, columns);
  }
};

/// One of a layer's tensors.
struct LayerTensor : TensorInfo {
  TensorRole holds = TensorRole::kOther;
  /// Whether the tensor is laid out in the order of the weight's rows, so that a slab of rows maps
  /// to a contiguous range of its bytes.
  bool by_rows = false;
};

/// A way of storing a quantized weight as tensors. Only the format knows the tensors' names.
struct Format {
  std::string_view name;
  /// A tensor name with this suffix marks a layer as stored in this format.
  std::string_view marker;
  bool (*holds)(const Scheme& scheme);

  /// Fills in a layer's shape and other fields from its stored tensors. `module` and `encoding`
  /// must already be set.
  void (*measure)(const TensorStore& store, QuantizedLayer& layer);
  std::vector<LayerTensor> (*layout)(const QuantizedLayer& layer);

  /// `store` and `load` take tensors in the order of `layout`, and work on a slab of the layer's
  /// rows; see quant/weights/slabs.h. They throw InputError for values that are invalid or that the
  /// format cannot represent. `store` is null for a read-only format.
  std::vector<Tensor> (*store)(Backend& backend, const QuantizedLayer& layer,
                               const QuantizedWeight& weight);
  Weight (*load)(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors);

  /// Whether the global scales multiply. In compressed-tensors they divide.
  bool reciprocal_scales = false;
  /// Whether a rectangle that is aligned to words and groups, cut from each tensor, is again a
  /// layer in this format. A shard can then be read without the rest of the layer.
  bool divisible = true;
  /// Used by `check`: throws InputError for invalid contents that only this format can detect. It
  /// may be null.
  void (*verify)(Backend& backend, const TensorStore& store, const QuantizedLayer& layer) = nullptr;
};

/// The formats of compressed-tensors.
extern const Format kPackQuantizedFormat;
extern const Format kPaddedPackQuantizedFormat;
extern const Format kIntQuantizedFormat;
extern const Format kFloatQuantizedFormat;
extern const Format kNaiveQuantizedFormat;
extern const Format kNvfp4Format;
extern const Format kMxfp4Format;
extern const Format kMxfp6Format;
extern const Format kMxfp8Format;
extern const Format kMarlin24Format;
/// Returns the reason why marlin-24 could not store a layer even if it were 2:4 sparse, or "" if it
/// could.
std::string marlin24_incompatibility(const QuantizedLayer& layer);

/// The formats of other tools. The GPTQ `version` is 1 or 2.
extern const Format kAwqFormat;
const Format& gptq_format(int version);
extern const Format kModelOptNvfp4Format;
extern const Format kDeepSeekFp8Format;

/// Returns the format that a config's `format` entry names. Throws an InputError that lists the
/// valid names.
const Format& find_format(const Json& name);

/// Returns the format that compressed-tensors uses when a config names none, or null if no format
/// can store the weights.
const Format* default_format(const Scheme& weights, bool quantizes_inputs);

/// Returns the format that vLLM's GPU kernels need for a scheme. Unlike `default_format`, it packs
/// integer weights even with quantized activations, unless they suit the W8A8 kernels.
const Format* vllm_format(const Scheme& weights, const std::optional<Scheme>& inputs);

/// Returns one of llm-compressor's preset schemes, with its `default_format`. Letter case does not
/// matter. Throws an InputError that lists the valid names.
Encoding find_preset(const std::string& name);
std::vector<std::string> preset_names();

}  // namespace burnish
