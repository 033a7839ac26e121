#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"

namespace burnish {

// Declares the function that a format's file defines, and gives the address of its format.
#define BURNISH_FORMAT(function) \
  [] {                           \
    const Format& function();    \
    return &function();          \
  }()

// Lists the formats that a config or a recipe can name. In an unnamed namespace, the declarations
// would not refer to the formats' functions.
static std::vector<const Format*> all_formats() {
  return {BURNISH_FORMAT(pack_quantized_format),  BURNISH_FORMAT(int_quantized_format),
          BURNISH_FORMAT(float_quantized_format), BURNISH_FORMAT(naive_quantized_format),
          BURNISH_FORMAT(nvfp4_format),           BURNISH_FORMAT(mxfp4_format),
          BURNISH_FORMAT(mxfp6_format),           BURNISH_FORMAT(mxfp8_format),
          BURNISH_FORMAT(marlin24_format)};
}

const Format& find_format(const Json& name) {
  std::vector<std::string> names;
  for (const Format* format : all_formats()) {
    if (format->name == name.string()) return *format;
    names.emplace_back(format->name);
  }
  reject_unsupported(name, list_of(names));
}

// Integers and FP8 fit several formats. Any other scheme takes the first that holds it.
const Format* default_format(const Scheme& weights, bool quantizes_inputs) {
  std::vector formats = all_formats();
  formats.insert(formats.begin(),
                 {quantizes_inputs ? &int_quantized_format() : &pack_quantized_format(),
                  quantizes_inputs ? &float_quantized_format() : &naive_quantized_format()});
  for (const Format* format : formats) {
    if (format->holds(weights)) return format;
  }
  return nullptr;
}

const Format* vllm_format(const Scheme& weights, const std::optional<Scheme>& inputs) {
  if (!inputs || weights.grid.floating) return default_format(weights, inputs.has_value());
  if (weights.grid.bits < 8) return &pack_quantized_format();
  // The W8A8 kernels support neither groups nor zero points for weights, and need 8-bit
  // activations. The kernels for packed weights need dynamic, symmetric integer activations.
  const bool suits_w8a8 = weights.grid.symmetric && weights.group_size == 0 &&
                          inputs->grid.bits == 8 && inputs->group_size == 0;
  const bool suits_packed = inputs->dynamic && inputs->grid.symmetric && !inputs->grid.floating;
  return suits_packed && !suits_w8a8 ? &pack_quantized_format() : &int_quantized_format();
}

std::vector<const Dialect*> all_dialects() {
  return {&kCompressedTensorsDialect, &kAwqDialect, &kGptqDialect,   &kSqueezeLlmDialect,
          &kModelOptDialect,          &kFp8Dialect, &kGptOssDialect, &kAutoRoundDialect};
}

}  // namespace burnish
