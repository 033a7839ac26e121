#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"

namespace burnish {

// Declares the constant that a format's file defines, and gives its address.
#define BURNISH_FORMAT(constant)  \
  [] {                            \
    extern const Format constant; \
    return &(constant);           \
  }()

// Lists the formats that a config or a recipe can name. In an unnamed namespace, the declarations
// would not refer to the formats' constants.
static std::vector<const Format*> all_formats() {
  return {BURNISH_FORMAT(kPackQuantizedFormat),  BURNISH_FORMAT(kIntQuantizedFormat),
          BURNISH_FORMAT(kFloatQuantizedFormat), BURNISH_FORMAT(kNaiveQuantizedFormat),
          BURNISH_FORMAT(kNvfp4Format),          BURNISH_FORMAT(kMxfp4Format),
          BURNISH_FORMAT(kMxfp6Format),          BURNISH_FORMAT(kMxfp8Format),
          BURNISH_FORMAT(kMarlin24Format)};
}

const Format& find_format(const Json& name) {
  for (const Format* format : all_formats()) {
    if (format->name == name.string()) return *format;
  }
  reject_unsupported(name, list_of(map_to_vector<std::string>(all_formats(), &Format::name)));
}

// Integers and FP8 fit several formats. Any other scheme takes the first that holds it.
const Format* default_format(const Scheme& weights, bool quantizes_inputs) {
  std::vector formats = all_formats();
  formats.insert(formats.begin(),
                 {quantizes_inputs ? &kIntQuantizedFormat : &kPackQuantizedFormat,
                  quantizes_inputs ? &kFloatQuantizedFormat : &kNaiveQuantizedFormat});
  for (const Format* format : formats) {
    if (format->holds(weights)) return format;
  }
  return nullptr;
}

const Format* vllm_format(const Scheme& weights, const std::optional<Scheme>& inputs) {
  if (!inputs || weights.grid.floating) return default_format(weights, inputs.has_value());
  if (weights.grid.bits < 8) return &kPackQuantizedFormat;
  // The W8A8 kernels support neither groups nor zero points for weights, and need 8-bit
  // activations. The kernels for packed weights need dynamic, symmetric integer activations.
  const bool suits_w8a8 = weights.grid.symmetric && weights.group_size == 0 &&
                          inputs->grid.bits == 8 && inputs->group_size == 0;
  const bool suits_packed = inputs->dynamic && inputs->grid.symmetric && !inputs->grid.floating;
  return suits_packed && !suits_w8a8 ? &kPackQuantizedFormat : &kIntQuantizedFormat;
}

std::vector<const Dialect*> all_dialects() {
  return {&kCompressedTensorsDialect, &kAwqDialect, &kGptqDialect,   &kSqueezeLlmDialect,
          &kModelOptDialect,          &kFp8Dialect, &kGptOssDialect, &kAutoRoundDialect};
}

}  // namespace burnish
