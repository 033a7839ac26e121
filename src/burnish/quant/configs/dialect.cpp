#include "quant/configs/dialect.h"

#include <algorithm>
#include <functional>

#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/foreign_weights.h"

namespace burnish {
namespace {

constexpr const char* kSection = "quantization_config";
constexpr const char* kOlderSection = "compression_config";
constexpr const char* kTextModel = "text_config";

// Searches entries that are sorted by selector text. An exact module name wins, then the first
// matching regex, then the class name. Returns null if no entry matches.
template <typename Entry, typename SelectorOf>
const Entry* find_entry(const std::vector<Entry>& entries, const std::string& module,
                        std::string_view class_name, SelectorOf selector_of) {
  const auto selector = [&](const Entry& entry) -> const Selector& {
    return std::invoke(selector_of, entry);
  };
  const auto from = [&](std::string_view text) {
    return std::partition_point(entries.begin(), entries.end(),
                                [&](const Entry& entry) { return selector(entry).text() < text; });
  };
  const auto is = [&](auto entry, std::string_view text) {
    return entry != entries.end() && selector(*entry).text() == text;
  };
  if (const auto entry = from(module); is(entry, module)) return &*entry;
  for (auto entry = from("re:"); entry != entries.end() && selector(*entry).is_pattern(); ++entry) {
    if (selector(*entry).matches(module, "")) return &*entry;
  }
  const auto entry = from(class_name);
  return is(entry, class_name) ? &*entry : nullptr;
}

// The JSON in which a checkpoint describes its quantization, and the method that it names.
struct Description {
  Json section;
  std::string method;
};

// Returns the method's canonical name. The runtimes accept several names for some methods, and
// older configs state none.
std::string method_of(const Json& section) {
  if (section["quant_method"].is_null()) {
    if (section.contains("quant_algo")) return "modelopt";
    if (section.contains("load_in_4bit") || section.contains("load_in_8bit")) return "bitsandbytes";
    return section.contains("bits") ? "" : "compressed-tensors";
  }
  std::string method = lower_case(section["quant_method"].string());
  std::ranges::replace(method, '_', '-');
  if (method.starts_with("modelopt") || (method == "mxfp8" && section.contains("quant_algo")))
    return "modelopt";
  if (method == "mxfp8" || method == "deepseek-v4-fp8") return "fp8";
  if (method == "auto-gptq" || method == "gptq-marlin") return "gptq";
  if (method == "intel/auto-round") return "auto-round";
  return method == "gpt-oss-mxfp4" ? "mxfp4" : method;
}

std::optional<Description> read_side_file(const Checkpoint& checkpoint, const Dialect& dialect) {
  const fs::path path = checkpoint.folder() / dialect.side_file;
  if (!fs::is_regular_file(path)) return std::nullopt;
  const Json file = Json::read(path);
  if (!file.contains(std::string(dialect.side_key))) return std::nullopt;
  return Description{file, std::string(dialect.method)};
}

std::optional<Description> find_description(const Checkpoint& checkpoint) {
  const Json section = quantization_section(checkpoint.config());
  if (section.is_empty()) {
    for (const Dialect* dialect : all_dialects()) {
      if (auto description = read_side_file(checkpoint, *dialect)) return description;
    }
    return std::nullopt;
  }
  Description description{section, method_of(section)};
  // Some releases of ModelOpt list the layers of a mixed-precision model only in the side file.
  if (section["quant_algo"].equals("MIXED_PRECISION") && section["quantized_layers"].is_empty())
    return read_side_file(checkpoint, kModelOptDialect).value_or(description);
  return description;
}

// Whether the description is meaningful even for a model whose weights are all dense.
bool applies_to_dense_weights(const Description& description) {
  const Json& section = description.section;
  for (const char* key :
       {"sparsity_config", "transform_config", "rotation_config", "spinquant_config"}) {
    if (!section[key].is_empty()) return true;
  }
  if (description.method == "compressed-tensors") {
    const Json::Members groups = section["config_groups"].or_else(Json::object({})).members();
    return std::ranges::all_of(groups, [](const auto& group) {
      return (group.second.is_object() ? group.second["targets"] : group.second).is_empty();
    });
  }
  if (description.method == "modelopt")  // With no algorithm, only the KV cache is quantized.
    return section["quantization"].or_else(section)["quant_algo"].is_null();
  return description.method == "bitnet";  // BitNet makes dense weights ternary at run time.
}

bool is_left_over(const Description& description, const Checkpoint& checkpoint) {
  return !applies_to_dense_weights(description) && has_only_dense_weights(checkpoint);
}

}  // namespace

std::optional<Encoding> QuantizationConfig::encoding_of(const std::string& module,
                                                        std::string_view class_name) const {
  const Entry* entry = find_entry(targets, module, class_name, &Entry::selector);
  return entry != nullptr ? std::optional(entry->encoding) : std::nullopt;
}

bool QuantizationConfig::ignores(const std::string& module, std::string_view class_name) const {
  return find_entry(*ignore, module, class_name, std::identity()) != nullptr;
}

std::optional<bool> QuantizationConfig::claims(const std::string& module) const {
  if (!ignore) return std::nullopt;
  return !ignores(module, kLinearClass) && encoding_of(module, kLinearClass).has_value();
}

Json quantization_section(const Json& model_config) {
  return model_config[kSection]
      .or_else(model_config[kOlderSection])
      .or_else(model_config[kTextModel][kSection]);
}

QuantizationConfig read_quantization(const Checkpoint& checkpoint) try {
  require_no_foreign_weights(checkpoint);
  const std::optional<Description> description = find_description(checkpoint);
  if (!description || is_left_over(*description, checkpoint)) return {};
  std::vector<std::string> methods;
  for (const Dialect* dialect : all_dialects()) {
    methods.emplace_back(dialect->method);
    if (dialect->method != description->method) continue;
    QuantizationConfig config = dialect->read(description->section);
    config.dialect = dialect;
    return config;
  }
  reject_unsupported(description->section["quant_method"], list_of(methods));
} catch (const UnsupportedFormat& error) {
  throw UnsupportedFormat("{} {}", error.what(), kUseUnquantized);
}

std::optional<Json> leftover_quantization(const Checkpoint& checkpoint) try {
  const std::optional<Description> description = find_description(checkpoint);
  if (!description || !is_left_over(*description, checkpoint)) return std::nullopt;
  return description->section;
} catch (const InputError&) {
  return std::nullopt;  // `read_quantization` reports the error to the jobs that depend on it.
}

Json with_quantization(const Json& model_config, const Json& section) {
  Json config = model_config.without(kSection).without(kOlderSection);
  if (config[kTextModel].contains(kSection)) {
    config = config.with(kTextModel, config[kTextModel].without(kSection));
  }
  return section.is_null() ? config : config.with(kSection, section);
}

}  // namespace burnish
