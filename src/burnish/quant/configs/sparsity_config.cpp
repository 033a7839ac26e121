#include "quant/configs/sparsity_config.h"

#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"

namespace burnish {
namespace {

constexpr const char* kEntry = "sparsity_config";
// The last compressed-tensors release that reads the sparse formats.
constexpr const char* kLayoutVersion = "0.14.0.1";

}  // namespace

std::optional<DeclaredSparsity> read_sparsity(const Json& model_config) {
  const Json entry = quantization_section(model_config)[kEntry];
  if (entry.is_empty()) return std::nullopt;
  DeclaredSparsity declared{read_structure(entry["sparsity_structure"].or_else("unstructured")),
                            entry["global_sparsity"].or_else(0).number(0, 100),
                            read_targets(entry["targets"]), read_targets(entry["ignore"])};
  if (declared.share > 1) declared.share /= 100;  // The oldest configs give a percentage.
  return declared;
}

const BitmaskFormat* read_sparse_format(const Json& section) {
  const Json name = section[kEntry]["format"].or_else("dense");
  for (const BitmaskFormat* format : {&kBitmask, &kBitmask24}) {
    if (lower_case(name.string()) == format->name) return format;
  }
  if (lower_case(name.string()) == "dense") return nullptr;
  reject_unsupported(name, fmt::format("dense, {} and {}", kBitmask.name, kBitmask24.name));
}

Json with_sparsity(const Json& model_config, const SparsityConfig& sparsity) {
  const Json entry = Json::object(
      {{"format", sparsity.format != nullptr ? std::string(sparsity.format->name) : "dense"},
       {"targets", Json::array_of(sparsity.targets)},
       {"ignore", Json::array_of(sparsity.ignore)},
       {"global_sparsity", sparsity.global_sparsity},
       {"sparsity_structure", sparsity.two_of_four ? "2:4" : "unstructured"},
       {"registry_requires_subclass", false}});
  Json section = quantization_section(model_config);
  if (section.is_empty()) {
    section = Json::object({{"quant_method", "compressed-tensors"},
                            {"transform_config", Json::object({})},
                            {"version", kLayoutVersion}});
  }
  return with_quantization(model_config, section.with(kEntry, entry));
}

Json without_sparsity(const Json& model_config) {
  const Json section = quantization_section(model_config);
  if (!section.contains(kEntry)) return model_config;
  const bool quantized = !section["config_groups"].is_empty() ||
                         !section["kv_cache_scheme"].is_null() ||
                         !section["transform_config"].is_empty();
  return with_quantization(model_config, quantized ? section.without(kEntry) : Json());
}

}  // namespace burnish
