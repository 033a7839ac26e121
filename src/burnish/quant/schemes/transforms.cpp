#include "quant/schemes/transforms.h"

#include <algorithm>

#include "base/ranges.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

using Names = std::vector<std::string>;

// Each list of names is in the order of its enum.
Names location_names() {
  return {"input", "weight_input", "weight_output", "output", "q_attn", "k_cache"};
}
Names kind_names() { return {"hadamard", "random-hadamard", "random-matrix"}; }
Names precision_names() { return {"float32", "bfloat16", "float16", "float64"}; }

TransformGroup::Use read_use(const Json& use) {
  use.require_keys({"targets", "location", "inverse", "ignore"});
  const auto location = static_cast<Location>(use["location"].choice(location_names()));
  if (use["targets"].is_null()) use["targets"].reject("a list");
  return {location, use["inverse"].or_else(false).boolean(), read_targets(use["targets"]),
          read_targets(use["ignore"])};
}

Json texts_of(const std::vector<Target>& targets) {
  return Json::array(
      map_to_vector<Json>(targets, [](const Target& target) { return target.selector.text(); }));
}

}  // namespace

std::string name_of(Location location) { return location_names()[static_cast<int>(location)]; }

TransformGroup::Kind TransformGroup::kind_of(const Json& name) {
  return static_cast<Kind>(name.choice(kind_names()));
}

DType TransformGroup::precision_of(const Json& name) {
  return static_cast<DType>(name.choice(precision_names(), "torch."));
}

bool has_online_use(const TransformConfig& transform_config) {
  return std::ranges::any_of(transform_config, [](const TransformGroup& group) {
    return std::ranges::any_of(group.uses, is_online, &TransformGroup::Use::location);
  });
}

TransformConfig read_transforms(const Json& config) {
  if (config.is_empty()) return {};
  config.require_keys({"config_groups"});
  TransformConfig transform_config;
  for (const auto& [name, entry] : config["config_groups"].members()) {
    entry.require_keys({"type", "apply", "randomize", "requires_grad", "head_dim", "precision"});
    for (const char* key : {"randomize", "requires_grad"}) {
      if (entry[key].or_else(false).boolean()) reject_unsupported(entry[key], "only false");
    }
    TransformGroup group{
        .name = name,
        .place = entry.place(),
        .kind = TransformGroup::kind_of(entry["type"]),
        .block = entry["head_dim"].is_null() ? 0 : entry["head_dim"].integer(1, 1 << 24),
        .precision = TransformGroup::precision_of(entry["precision"].or_else("float32"))};
    for (const Json& use : entry["apply"].items()) group.uses.push_back(read_use(use));
    transform_config.push_back(std::move(group));
  }
  return transform_config;
}

Json write_transforms(const TransformConfig& transform_config) {
  if (transform_config.empty()) return {};
  Json::Members groups;
  for (const TransformGroup& group : transform_config) {
    std::vector<Json> uses;
    for (const auto& [location, inverse, targets, ignore] : group.uses) {
      uses.push_back(Json::object({{"location", name_of(location)},
                                   {"inverse", inverse},
                                   {"targets", texts_of(targets)},
                                   {"ignore", texts_of(ignore)}}));
    }
    groups.emplace_back(
        group.name,
        Json::object(
            {{"type", kind_names()[static_cast<int>(group.kind)]},
             {"apply", Json::array(uses)},
             {"head_dim", group.block > 0 ? Json(group.block) : Json()},
             {"precision", "torch." + precision_names()[static_cast<int>(group.precision)]}}));
  }
  return Json::object({{"config_groups", Json::object(groups)}});
}

}  // namespace burnish
