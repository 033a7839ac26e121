#include "base/error.h"
#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"

namespace burnish {

const Format& find_format(const Json& name) {
  std::vector<std::string> names;
  for (const Format* format :
       {&pack_quantized_format(), &int_quantized_format(), &float_quantized_format(),
        &naive_quantized_format(), &nvfp4_format(), &mxfp4_format(), &mxfp6_format(),
        &mxfp8_format(), &marlin24_format()}) {
    if (format->name == name.string()) return *format;
    names.emplace_back(format->name);
  }
  reject_unsupported(name, list_of(names));
}

const Format* default_format(const Scheme& weights, bool quantizes_inputs) {
  for (const Format* format :
       {&nvfp4_format(), &mxfp4_format(), &mxfp6_format(), &mxfp8_format(),
        quantizes_inputs ? &int_quantized_format() : &pack_quantized_format(),
        quantizes_inputs ? &float_quantized_format() : &naive_quantized_format()}) {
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
  return {&compressed_tensors_dialect(), &awq_dialect(), &gptq_dialect(),    &squeezellm_dialect(),
          &modelopt_dialect(),           &fp8_dialect(), &gpt_oss_dialect(), &auto_round_dialect()};
}

}  // namespace burnish
