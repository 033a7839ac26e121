#include "quant/configs/foreign_weights.h"

#include <algorithm>
#include <array>

#include "io/unsupported.h"

namespace burnish {
namespace {

// A layer has a tool's layout if it has a tensor that ends in `ending`, and also one that ends in
// `second_ending` if that is given.
struct Signature {
  const char* tool;
  std::string_view ending;
  std::string_view second_ending = {};
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"AQLM", ".codes", ".codebooks"},
    {"bitsandbytes", ".weight.absmax"},
    {"bitsandbytes", ".SCB"},
    {"EETQ", ".weight_scales"},
    {"EXL2", ".q_weight", ".q_groups"},
    {"EXL3", ".trellis"},
    {"HQQ", ".W_q", ".scale"},
    {"Marlin", ".B", ".s"},
    {"ModelOpt's AWQ or SmoothQuant", ".pre_quant_scale"},
    {"quanto", ".weight._scale"},
    {"QuIP#", ".Qidxs"},
    {"SpQR", ".dense_weights", ".row_offsets"},
    {"torchao", "._weight_qdata"},
    {"VPTQ", ".indices", ".centroids.weight"},
});

// Describes the unsupported layout or dtype that a tensor reveals, or returns "".
std::string foreign_layout(const Checkpoint& checkpoint, const TensorInfo& tensor) {
  const std::string& name = tensor.name;
  for (const auto& [tool, ending, second_ending] : kSignatures) {
    if (!name.ends_with(ending)) continue;
    const std::string second = name.substr(0, name.size() - ending.size()).append(second_ending);
    if (second_ending.empty() || checkpoint.find(second) != nullptr)
      return fmt::format("the layout of {}", tool);
  }
  if (tensor.shape.size() < 2 || !(name.ends_with(".weight") || name.ends_with("_proj"))) return "";
  if (tensor.dtype == DType::kU32) return "the layout of MLX";
  const bool other_fp8 = tensor.dtype == DType::kF8E5M2 || tensor.dtype == DType::kF8E4M3Fnuz ||
                         tensor.dtype == DType::kF8E5M2Fnuz;
  return other_fp8 ? fmt::format("the type {}", name_of(tensor.dtype)) : "";
}

// Even dense models have integer tensors: tables of positions or experts, and attention masks.
bool is_index_or_mask(const TensorInfo& tensor) {
  if (tensor.name.ends_with("weight")) return false;
  return tensor.dtype == DType::kI64 || tensor.dtype == DType::kBool ||
         (tensor.dtype == DType::kU8 && tensor.name.ends_with(".bias"));
}

bool belongs_to_a_matrix(const Checkpoint& checkpoint, const std::string& name) {
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    const TensorInfo* weight = checkpoint.find(name.substr(0, dot) + ".weight");
    if (weight != nullptr && weight->name != name && weight->shape.size() == 2) return true;
  }
  return false;
}

// Whether a name is that of a scale for attention, for stacked experts, or for a layer whose codes
// are missing.
bool is_named_as_a_scale(const std::string& name) {
  constexpr auto kEndings = std::to_array<std::string_view>(
      {".q_scale", ".k_scale", ".v_scale", ".kv_scale", "weight_scale", "_scale_inv", ".scales",
       "_proj_scale", "_proj_scales"});
  return std::ranges::any_of(kEndings, [&](auto ending) { return name.ends_with(ending); });
}

}  // namespace

void require_no_foreign_weights(const Checkpoint& checkpoint) {
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (const std::string layout = foreign_layout(checkpoint, tensor); !layout.empty()) {
      throw UnsupportedFormat("{} has {}, which is unsupported by this version.",
                              checkpoint.place_of(tensor.name), layout);
    }
  }
}

bool has_only_dense_weights(const Checkpoint& checkpoint) {
  return std::ranges::all_of(checkpoint.tensors(), [&](const TensorInfo& tensor) {
    if (!is_weight_type(tensor.dtype) && tensor.dtype != DType::kF64)
      return is_index_or_mask(tensor);
    if (tensor.name.ends_with("bias")) return true;
    return !is_named_as_a_scale(tensor.name) && !belongs_to_a_matrix(checkpoint, tensor.name) &&
           foreign_layout(checkpoint, tensor).empty();
  });
}

}  // namespace burnish
