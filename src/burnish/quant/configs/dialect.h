#pragma once

#include "io/checkpoint.h"
#include "quant/schemes/attention_scheme.h"
#include "quant/schemes/transforms.h"

namespace burnish {

struct BitmaskFormat;
struct Dialect;

/// The encoding of a layer whose tensors show that it is quantized. Nothing if the config has none.
using LayerEncoding =
    std::function<std::optional<Encoding>(const TensorStore& store, const std::string& module)>;

/// What a checkpoint says about its quantization, whichever tool wrote it.
struct QuantizationConfig {
  struct Entry {
    Selector selector;
    Encoding encoding;
  };

  /// For a tool that has one encoding, and shows by the tensors alone which layers have it.
  static QuantizationConfig uniform(const Encoding& encoding, const Json& left_dense = {}) {
    return {.targets = {{Selector(kLinearClass), encoding}},
            .left_dense = left_dense.or_else(Json::array({})).strings()};
  }

  /// By the targets alone. Nothing if none matches.
  [[nodiscard]] std::optional<Encoding> encoding_of(const std::string& module,
                                                    std::string_view class_name) const;
  /// By the `ignore` list, which it must have.
  [[nodiscard]] bool ignores(const std::string& module, std::string_view class_name) const;
  /// Whether the lists say that a linear layer is quantized. Nothing if they do not tell.
  [[nodiscard]] std::optional<bool> claims(const std::string& module) const;

  std::vector<Entry> targets;                   // Sorted by their text. Empty for a dense model.
  std::optional<std::vector<Selector>> ignore;  // Sorted likewise.
  /// Other tools' list of dense layers: parts of their names, or shell patterns.
  std::vector<std::string> left_dense;
  const Dialect* dialect = nullptr;  // Null for a dense model.
  bool needs_group_tables = false;   // Each layer must have a `g_idx`.
  std::optional<AttentionScheme> attention;
  TransformConfig transform_config;
  const BitmaskFormat* sparse_format = nullptr;

  // Each of these three may be null.
  /// Takes the place of `targets`, for a tool that has other ways to give layers their encodings.
  LayerEncoding layer_encoding;
  /// Shows the tensors under the names, and in the types and shapes, that the formats have.
  std::function<void(Checkpoint& checkpoint)> normalize;
  /// Whether such a tool's config leaves a layer dense.
  std::function<bool(const std::string& module)> excludes;
};

/// What a config is written from.
struct QuantizedModel {
  std::vector<QuantizedLayer> layers;
  /// The other linear layers, and patterns for the kinds of layer that are dense in any spelling.
  std::vector<std::string> dense_modules;
  std::vector<Selector> dense_patterns;
  /// Every name that the checkpoint or a runtime has for one of the modules above.
  std::function<std::vector<std::string>(const std::string& module)> names_of;
  bool has_vllm_names = false;          // They are known, and so are among those.
  std::vector<std::string> weightless;  // As Architecture::weightless_layers.
  std::string head;                     // The module of the one that is quantized, if any is.
  std::optional<AttentionScheme> attention;
  TransformConfig transform_config;
};

/// One tool's way of describing a quantized checkpoint.
struct Dialect {
  std::string_view method;  // `quant_method` in the config.
  /// Older checkpoints have a file of this name instead, which holds this key.
  std::string_view side_file;
  std::string_view side_key;

  /// Takes the `quantization_config` section or the side file. Throws UnsupportedFormat for
  /// anything that would change the model's output and that this version does not apply.
  QuantizationConfig (*read)(const Json& section);

  /// These two are null for a dialect that is only read. `adopt` describes the same codes and
  /// scales in the dialect's own format. Both throw InputError with what it cannot hold.
  QuantizedLayer (*adopt)(QuantizedLayer layer) = nullptr;
  Json (*write)(const QuantizedModel& model) = nullptr;
};

const Dialect& compressed_tensors_dialect();
const Dialect& awq_dialect();
const Dialect& gptq_dialect();
const Dialect& squeezellm_dialect();
const Dialect& modelopt_dialect();
const Dialect& fp8_dialect();
const Dialect& gpt_oss_dialect();
const Dialect& auto_round_dialect();

std::vector<const Dialect*> all_dialects();

/// From a checkpoint's config or side file, unless that is left over. Throws UnsupportedFormat for
/// a method, layout or option that has no reader, and InputError for an invalid value.
QuantizationConfig read_quantization(const Checkpoint& checkpoint);

/// The config's entry or the side file, if it describes quantized weights and all are dense, as
/// after a QLoRA merge or the fine-tuning of a dequantized model.
std::optional<Json> leftover_quantization(const Checkpoint& checkpoint);

/// The part of a model's config that says so. It may be null.
Json quantization_section(const Json& model_config);
/// A model's config with `section` in place of what it said about quantization. Null says nothing.
Json with_quantization(const Json& model_config, const Json& section);

}  // namespace burnish
