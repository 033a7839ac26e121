#include "formats/quantization_config.h"

#include <map>

#include "base/text.h"

namespace burnish {
namespace {

constexpr const char* kSection = "quantization_config";
// The release whose layouts we write. Readers use it to tell the two packings of odd bit widths.
constexpr const char* kLayoutVersion = "0.18.0";

void require_unused(const Json& entry) {
  if (!entry.is_empty()) entry.reject("nothing: this version runs weight-only quantization");
}

Encoding read_group(const Json& group, const Json& section) {
  require_unused(group["input_activations"]);
  require_unused(group["output_activations"]);
  // `true`, "group" and "dynamic" all scatter a group's columns.
  const Json order = group["weights"]["actorder"];
  if (const std::string text = lower_case(order.dump());
      text == "true" || text == "\"group\"" || text == "\"dynamic\"") {
    order.reject("null or \"weight\": this version does not read weight_g_idx");
  }
  return {Scheme::from_json(group["weights"]),
          &find_format(group["format"].or_else(section["format"]))};
}

}  // namespace

QuantizationConfig::QuantizationConfig(const Json& model_config) {
  const Json section = model_config[kSection].or_else(model_config["compression_config"]);
  if (section.is_empty()) return;
  if (section["quant_method"].or_else("compressed-tensors").string() != "compressed-tensors") {
    section["quant_method"].reject("\"compressed-tensors\", the only kind that this version reads");
  }
  if (section["quantization_status"].or_else("").string() != "compressed") {
    section["quantization_status"].reject("\"compressed\"");
  }
  require_unused(section["kv_cache_scheme"]);
  require_unused(section["transform_config"]);
  const Json sparse_format = section["sparsity_config"]["format"].or_else("dense");
  if (sparse_format.string() != "dense") sparse_format.reject("\"dense\" in this version");

  std::map<std::string, Encoding> by_text;
  for (const auto& [name, group] : section["config_groups"].members()) {
    const Encoding encoding = read_group(group, section);
    for (const std::string& target : group["targets"].strings()) by_text[target] = encoding;
  }
  for (const auto& [text, encoding] : by_text) targets_.push_back({Selector(text), encoding});
  for (const std::string& text : section["ignore"].or_else(Json::array({})).strings()) {
    ignore_.emplace_back(text);
  }
}

Json QuantizationConfig::add_to(const Json& model_config, const Encoding& encoding,
                                const std::vector<std::string>& dense) {
  const std::string format(encoding.format->name);
  const Json group = Json::object({{"targets", Json::array({kLinearClass})},
                                   {"weights", encoding.scheme.to_json()},
                                   {"input_activations", {}},
                                   {"output_activations", {}},
                                   {"format", format}});
  return model_config.with(kSection,
                           Json::object({{"quant_method", "compressed-tensors"},
                                         {"version", kLayoutVersion},
                                         {"quantization_status", "compressed"},
                                         {"format", format},
                                         {"config_groups", Json::object({{"group_0", group}})},
                                         {"ignore", Json::array_of(dense)}}));
}

std::optional<Encoding> QuantizationConfig::encoding_of(const std::string& module) const {
  for (const Selector& selector : ignore_) {
    if (selector.match(module, kLinearClass) != Selector::Match::kNone) return std::nullopt;
  }
  std::optional<Encoding> result;
  Selector::Match best = Selector::Match::kNone;
  for (const auto& [selector, encoding] : targets_) {
    if (const Selector::Match match = selector.match(module, kLinearClass); match < best) {
      best = match;
      result = encoding;
    }
  }
  return result;
}

}  // namespace burnish
