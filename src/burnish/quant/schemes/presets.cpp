// The preset schemes of compressed-tensors, such as W4A16.

#include <map>

#include "base/error.h"
#include "base/text.h"
#include "quant/formats/format.h"

namespace burnish {
namespace {

Scheme dynamic(Scheme scheme) {
  scheme.dynamic = true;
  return scheme;
}

Scheme grouped(Grid grid, int64_t size) { return {grid, Strategy::kGroup, size}; }
Scheme per_token(Grid grid) { return dynamic({grid, Strategy::kRow}); }
Scheme mx(int bits) { return grouped({bits, true, true, Scaling::kPowerOfTwo}, 32); }

std::map<std::string, Encoding> presets() {
  const Scheme nvfp4 = grouped({4, true, true, Scaling::kNested}, 16);
  const Scheme fp8_groups = dynamic(grouped(kFp8, 128));
  const Encoding w8a8{{{8}, Strategy::kRow}, per_token({8})};
  std::map<std::string, Encoding> result = {
      {"W4A16_ASYM", {grouped({4, false}, 128)}},
      {"W8A8", w8a8},
      {"INT8", w8a8},
      {"W4AFP8", {grouped({4}, 128), per_token(kFp8)}},
      {"FP8", {{kFp8, Strategy::kTensor}, Scheme{kFp8, Strategy::kTensor}}},
      {"FP8_DYNAMIC", {{kFp8, Strategy::kRow}, per_token(kFp8)}},
      {"FP8_BLOCK", {{kFp8, Strategy::kBlock, 128, 128}, fp8_groups}},
      {"NVFP4A16", {nvfp4}},
      {"NVFP4", {nvfp4, dynamic(nvfp4)}},
      {"MXFP4A16", {mx(4)}},
      {"MXFP4", {mx(4), dynamic(mx(4))}},
      {"MXFP4XFP8", {mx(4), fp8_groups}},
      {"MXFP6A16", {mx(6)}},
      {"MXFP6A8", {mx(6), dynamic(mx(8))}},
      {"MXFP8A16", {mx(8)}},
      {"MXFP8", {mx(8), dynamic(mx(8))}},
  };
  for (int bits = 2; bits <= 8; ++bits) {
    const Scheme weights = grouped({bits}, 128);
    result[fmt::format("W{}A16", bits)] = {weights};
    if (bits < 8) result[fmt::format("W{}A8", bits)] = {weights, per_token({8})};
    if (bits <= 4) result[fmt::format("W{}A4", bits)] = {weights, per_token({4})};
  }
  return result;
}

}  // namespace

std::vector<std::string> preset_names() { return keys_of(presets()); }

Encoding find_preset(const std::string& name) {
  for (auto& [preset, encoding] : presets()) {
    if (lower_case(preset) != lower_case(name)) continue;
    encoding.format = default_format(encoding.weights, encoding.inputs.has_value());
    return encoding;
  }
  throw InputError(
      "Unknown scheme \"{}\". The schemes are {}. For example, W4A16 has 4-bit weights and 16-bit "
      "activations.",
      name, list_of(preset_names(), SIZE_MAX));
}

}  // namespace burnish
