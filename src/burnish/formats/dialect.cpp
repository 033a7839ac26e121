#include "formats/dialect.h"

#include <algorithm>
#include <functional>

#include "base/text.h"

namespace burnish {
namespace {

constexpr const char* kSection = "quantization_config";
constexpr const char* kOlderSection = "compression_config";
constexpr const char* kTextModel = "text_config";

// In a list that is sorted by text, the entry with the module's name, or else the first pattern
// that matches it, or else the entry with its class. Null if there is none.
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

QuantizationConfig read_as(const Dialect& dialect, const Json& section) {
  QuantizationConfig config = dialect.read(section);
  config.dialect = &dialect;
  return config;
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

QuantizationConfig read_quantization(const Checkpoint& checkpoint) {
  const Json section = quantization_section(checkpoint.config());
  std::vector<std::string> methods;
  for (const Dialect* dialect : all_dialects()) {
    methods.emplace_back(dialect->method);
    if (!section.is_empty()) {
      const Json method = section["quant_method"].or_else("compressed-tensors");
      if (lower_case(method.string()) == dialect->method) return read_as(*dialect, section);
    } else if (fs::is_regular_file(checkpoint.folder() / dialect->side_file)) {
      const Json file = Json::read(checkpoint.folder() / dialect->side_file);
      if (file.contains(std::string(dialect->side_key))) return read_as(*dialect, file);
    }
  }
  if (section.is_empty()) return {};
  section["quant_method"].reject("one that this version reads: " + list_of(methods));
}

Json with_quantization(const Json& model_config, const Json& section) {
  Json config = model_config.without(kSection).without(kOlderSection);
  if (config[kTextModel].contains(kSection)) {
    config = config.with(kTextModel, config[kTextModel].without(kSection));
  }
  return section.is_null() ? config : config.with(kSection, section);
}

}  // namespace burnish
