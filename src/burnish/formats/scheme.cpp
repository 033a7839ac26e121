#include "formats/scheme.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

// In the order of the enumeration.
constexpr std::array<const char*, 3> kStrategyNames = {"tensor", "channel", "group"};

std::vector<std::pair<std::string, IntGrid>> presets() {
  std::vector<std::pair<std::string, IntGrid>> result;
  for (int bits = 2; bits <= 8; ++bits) {
    result.emplace_back(fmt::format("W{}A16", bits), IntGrid{.bits = bits});
  }
  result.emplace_back("W4A16_ASYM", IntGrid{.bits = 4, .symmetric = false});
  return result;
}

}  // namespace

Scheme Scheme::preset(const std::string& name) {
  std::vector<std::string> names;
  for (const auto& [preset_name, grid] : presets()) {
    if (lower_case(preset_name) == lower_case(name)) return {.grid = grid, .group_size = 128};
    names.push_back(preset_name);
  }
  throw InputError("Unknown scheme \"{}\". The schemes are {}.", name, list_of(names));
}

Scheme Scheme::from_json(const Json& args) {
  if (!args.is_object()) args.reject("the weights' quantization arguments");
  if (lower_case(args["type"].or_else("int").string()) != "int") {
    args["type"].reject("\"int\", the only type that this version reads");
  }
  if (args["dynamic"].or_else(false).boolean()) args["dynamic"].reject("false for weights");

  Scheme scheme;
  scheme.grid.bits = static_cast<int>(args["num_bits"].or_else(8).integer(2, 8));
  scheme.grid.symmetric = args["symmetric"].or_else(true).boolean();
  const int64_t group_size = args["group_size"].or_else(0).integer(-1, INT32_MAX);
  const char* implied = group_size > 0 ? "group" : (group_size < 0 ? "channel" : "tensor");
  const auto* strategy = std::find(kStrategyNames.begin(), kStrategyNames.end(),
                                   lower_case(args["strategy"].or_else(implied).string()));
  if (strategy == kStrategyNames.end()) args["strategy"].reject("tensor, channel or group");
  scheme.strategy = static_cast<Strategy>(strategy - kStrategyNames.begin());
  if (scheme.strategy == Strategy::kGroup) {
    scheme.group_size = args["group_size"].integer(1, INT32_MAX);
  }
  return scheme;
}

// Only keys that every release of compressed-tensors accepts, since an unknown one is an error.
Json Scheme::to_json() const {
  return Json::object({{"type", "int"},
                       {"num_bits", grid.bits},
                       {"symmetric", grid.symmetric},
                       {"strategy", kStrategyNames[static_cast<size_t>(strategy)]},
                       {"group_size", strategy == Strategy::kGroup ? Json(group_size) : Json()},
                       {"dynamic", false}});
}

Shape Scheme::parts(int64_t rows, int64_t columns) const {
  BURNISH_ASSERT(divides(columns));
  if (strategy == Strategy::kTensor) return {1, 1};
  return {rows, strategy == Strategy::kGroup ? columns / group_size : 1};
}

}  // namespace burnish
