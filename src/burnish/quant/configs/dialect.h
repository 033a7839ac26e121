#pragma once

#include "io/checkpoint.h"
#include "quant/schemes/attention_scheme.h"
#include "quant/schemes/transforms.h"

namespace burnish {

struct BitmaskFormat;
struct Dialect;

/// Returns the encoding of a layer whose tensors show that it is quantized, or nothing if the
/// config gives it none.
using LayerEncoding =
    std::function<std::optional<Encoding>(const TensorStore& store, const std::string& module)>;

/// What a checkpoint says about its quantization, whichever tool wrote it.
struct QuantizationConfig {
  struct Entry {
    Selector selector;
    Encoding encoding;
  };

  /// Makes the config of a tool that uses one encoding throughout, and whose quantized layers are
  /// recognized by their tensors alone.
  static QuantizationConfig uniform(const Encoding& encoding, const Json& left_dense = {}) {
    return {.targets = {{Selector(kLinearClass), encoding}},
            .left_dense = left_dense.or_else(Json::array({})).strings()};
  }

  /// Looks a module up in `targets`, without consulting `ignore`. Returns nothing if no target
  /// matches.
  [[nodiscard]] std::optional<Encoding> encoding_of(const std::string& module,
                                                    std::string_view class_name) const;
  /// Whether the `ignore` list matches a module. `ignore` must be set.
  [[nodiscard]] bool ignores(const std::string& module, std::string_view class_name) const;
  /// Whether `targets` and `ignore` declare a linear layer quantized. Returns nothing if the config
  /// has no `ignore` list.
  [[nodiscard]] std::optional<bool> claims(const std::string& module) const;

  std::vector<Entry> targets;  // The entries are sorted by selector text. A dense model has none.
  std::optional<std::vector<Selector>> ignore;  // This list is also sorted by selector text.
  /// The unquantized layers as other tools list them: substrings of names, or glob patterns.
  std::vector<std::string> left_dense;
  const Dialect* dialect = nullptr;  // This is null for a dense model.
  bool needs_group_tables = false;   // Whether each layer with groups must have a `g_idx`.
  std::optional<AttentionScheme> attention;
  TransformConfig transform_config;
  const BitmaskFormat* sparse_format = nullptr;

  // Each of the next three functions may be null.
  /// Replaces `targets` for a tool that assigns encodings to layers in some other way.
  LayerEncoding layer_encoding;
  /// Presents the checkpoint's tensors under the names, dtypes and shapes that the formats expect.
  std::function<void(Checkpoint& checkpoint)> normalize;
  /// Whether a layer is unquantized according to a config that has per-layer overrides.
  std::function<bool(const std::string& module)> excludes;
};

/// The description of a quantized model from which a `quantization_config` is written.
struct QuantizedModel {
  std::vector<QuantizedLayer> layers;
  /// The unquantized linear layers, and patterns for the kinds of layer that stay unquantized
  /// whatever a runtime calls them.
  std::vector<std::string> dense_modules;
  std::vector<Selector> dense_patterns;
  /// Returns every name that the checkpoint or a runtime uses for a quantized or dense module.
  std::function<std::vector<std::string>(const std::string& module)> names_of;
  bool has_vllm_names = false;  // Whether vLLM's names are known, and so included in `names_of`.
  std::vector<std::string> weightless;  // See Architecture::weightless_layers.
  std::string head;  // The module name of the LM head if it is quantized, and otherwise empty.
  std::optional<AttentionScheme> attention;
  TransformConfig transform_config;
};

/// The reader and writer of one tool's `quantization_config`, such as GPTQ's or AWQ's.
struct Dialect {
  std::string_view method;  // The value of `quant_method` in the config.
  /// Older checkpoints keep the settings in the file `side_file` instead. The file counts only if
  /// it contains `side_key`.
  std::string_view side_file;
  std::string_view side_key;

  /// Parses the `quantization_config` section or the side file. Throws UnsupportedFormat for any
  /// setting that would change the model's output and that this version does not apply.
  QuantizationConfig (*read)(const Json& section);

  /// `adopt` and `write` are null for a read-only dialect. `adopt` returns a layer with the same
  /// codes and scales in the dialect's own format. Both throw an InputError that says what the
  /// dialect cannot represent.
  QuantizedLayer (*adopt)(QuantizedLayer layer) = nullptr;
  Json (*write)(const QuantizedModel& model) = nullptr;
};

extern const Dialect kCompressedTensorsDialect;
extern const Dialect kAwqDialect;
extern const Dialect kGptqDialect;
extern const Dialect kSqueezeLlmDialect;
extern const Dialect kModelOptDialect;
extern const Dialect kFp8Dialect;
extern const Dialect kGptOssDialect;
extern const Dialect kAutoRoundDialect;

std::vector<const Dialect*> all_dialects();

/// Reads a checkpoint's quantization from its config or side file, and ignores a stale one (see
/// `leftover_quantization`). Throws UnsupportedFormat for a method, layout or option that has no
/// reader, and InputError for an invalid value.
QuantizationConfig read_quantization(const Checkpoint& checkpoint);

/// Returns the config section or side file if it is stale: it describes quantized weights, but all
/// weights are dense. This happens after a QLoRA merge, or after fine-tuning a dequantized model.
std::optional<Json> leftover_quantization(const Checkpoint& checkpoint);

/// Returns the section of a model's config that describes its quantization, or null.
Json quantization_section(const Json& model_config);
/// Returns a model's config with its quantization section replaced by `section`, or removed if
/// `section` is null.
Json with_quantization(const Json& model_config, const Json& section);

}  // namespace burnish
