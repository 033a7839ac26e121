// Reads `quant_method: fp8`. With a block size, this is DeepSeek's layout, whose `weight_scale_inv`
// multiplies the codes despite its name. Without one, the tensors are those of compressed-tensors'
// FP8, under various names. The runtimes infer each layer's kind from its tensors, so some layers
// may also be MXFP8, MXFP4 or NVFP4.

#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"
#include "quant/configs/fp8_experts.h"
#include "quant/configs/scale_spellings.h"

namespace burnish {
namespace {

constexpr int64_t kMxGroup = 32;

Encoding in_blocks(int64_t rows, int64_t columns) {
  return {{kFp8, Strategy::kBlock, columns, rows},
          Scheme{.grid = kFp8, .group_size = columns, .dynamic = true},
          &kDeepSeekFp8Format};
}

Encoding read_usual_encoding(const Json& section) {
  const Json inputs = section["activation_scheme"].or_else("dynamic");
  const bool dynamic = lower_case(inputs.string()) == "dynamic";
  if (!dynamic && lower_case(inputs.string()) != "static")
    reject_unsupported(inputs, "dynamic and static");
  Json block = section["weight_block_size"];
  if (section["quant_method"].equals("mxfp8")) block = block.or_else(Json::array({1, kMxGroup}));
  if (block.is_null()) {
    Encoding encoding = find_preset("FP8");
    if (dynamic) encoding.inputs = find_preset("FP8_DYNAMIC").inputs;
    return encoding;
  }
  const std::vector<int64_t> sizes = block.integers(1, 1 << 24);
  if (sizes.size() != 2) block.reject("[rows, columns]");
  if (!dynamic) reject_unsupported(inputs, "only \"dynamic\" with block scales");
  return in_blocks(sizes[0], sizes[1]);
}

// Returns the encoding of FP4 experts, which have two codes per byte. DeepSeek V4 has them, and
// other models announce them with `moe_quant_algo`.
Encoding fp4_encoding(const TensorStore& store, const std::string& module,
                      const TensorInfo& scale) {
  if (holds_exponents(scale)) return find_preset("MXFP4A16");
  if (scale.dtype != DType::kF8E4M3) {
    throw UnsupportedFormat(
        "{} holds {} scales for FP4 codes, which is unsupported by this version.",
        store.place_of(scale.name), name_of(scale.dtype));
  }
  const bool modelopt = store.find(module + ".weight_scale_2") != nullptr;
  const char* input_scale = modelopt ? ".input_scale" : ".input_global_scale";
  Encoding encoding = find_preset(store.find(module + input_scale) ? "NVFP4" : "NVFP4A16");
  if (modelopt) encoding.format = &kModelOptNvfp4Format;
  return encoding;
}

// `states_blocks` says whether the config has the key `weight_block_size`, even if that is null.
Encoding encoding_of(Encoding usual, bool states_blocks, const TensorStore& store,
                     const std::string& module) {
  const TensorInfo* scale = find_weight_scale(store, module);
  const TensorInfo* codes = store.find(module + ".weight");
  if (codes == nullptr) codes = store.find(module + ".weight_packed");
  if (scale == nullptr || codes == nullptr || codes->shape.size() != 2) return usual;
  if (codes->dtype == DType::kI8 || codes->dtype == DType::kU8)
    return fp4_encoding(store, module, *scale);
  const int64_t count = element_count(scale->shape);
  if (count == 1 && QuantizedLayer{module}.is_embedding())
    return {{kFp8, Strategy::kTensor}, {}, &kFloatQuantizedFormat};
  if (usual.weights.strategy == Strategy::kBlock) {
    const bool is_mx = holds_exponents(*scale) && usual.weights.group_size == kMxGroup;
    return is_mx ? find_preset("MXFP8") : usual;
  }
  if (count > 1 && count == codes->shape[0]) usual.weights.strategy = Strategy::kRow;
  // If `weight_block_size` is absent, transformers assumes blocks of this size.
  const Encoding blocks = in_blocks(128, 128);
  const bool has_blocks =
      !states_blocks && count > 1 && usual.inputs->dynamic &&
      scale->shape == blocks.weights.group_shape().count_in(codes->shape[0], codes->shape[1]);
  return has_blocks ? blocks : usual;
}

QuantizationConfig read(const Json& section) {
  if (const Json type = section["fmt"].or_else("e4m3"); !type.equals("e4m3"))
    reject_unsupported(type, "only e4m3");
  const Encoding usual = read_usual_encoding(section);
  QuantizationConfig config = QuantizationConfig::uniform(
      usual, section["ignored_layers"].or_else(section["modules_to_not_convert"]));
  config.layer_encoding =
      std::bind_front(encoding_of, usual, section.contains("weight_block_size"));
  config.normalize = [encodings = config.layer_encoding,
                      rows = usual.weights.block_rows](Checkpoint& checkpoint) {
    split_fp8_experts(checkpoint, rows);
    normalize_scales(checkpoint, encodings, rows);
  };
  return config;
}

}  // namespace

constexpr Dialect kFp8Dialect{.method = "fp8", .read = read};

}  // namespace burnish
