#include "quant/weights/stored_weights.h"

#include <algorithm>

#include "io/unsupported.h"
#include "quant/formats/bitmask.h"
#include "quant/formats/layer_parts.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/joined_experts.h"

namespace burnish {
namespace {

bool ends_with_any(const std::string& name, std::initializer_list<std::string_view> endings) {
  return std::ranges::any_of(endings,
                             [&](std::string_view ending) { return name.ends_with(ending); });
}

std::string parent_of(const std::string& name) { return name.substr(0, name.rfind('.')); }

bool looks_quantized(const TensorInfo& tensor) {
  const bool holds_codes = size_of(tensor.dtype) == 1 && tensor.shape.size() >= 2;
  return ends_with_any(tensor.name,
                       {".weight_scale", ".weight_packed", ".qweight", "_scale_inv"}) ||
         (holds_codes && ends_with_any(tensor.name, {".weight", "_proj", "_blocks"}));
}

// Returns the best guess at the dtype that the layer had before it was quantized.
DType dense_type(const QuantizedLayer& layer, const Json& config) {
  if (layer.dtype != DType::kF32) return layer.dtype;
  const std::string stated = config["dtype"].or_else(config["torch_dtype"]).or_else("").string();
  if (stated == "bfloat16") return DType::kBF16;
  return stated == "float16" ? DType::kF16 : DType::kF32;
}

QuantizationConfig read_and_normalize(Checkpoint& checkpoint) {
  QuantizationConfig config = read_quantization(checkpoint);
  try {
    if (config.normalize) config.normalize(checkpoint);
  } catch (const UnsupportedFormat& error) {
    throw UnsupportedFormat("{} {}", error.what(), kUseUnquantized);
  }
  return config;
}

// Checks a tensor that belongs to none of the layers that the config describes.
void require_known_layout(const Checkpoint& checkpoint, const TensorInfo& tensor, bool described) {
  if (described && looks_quantized(tensor) && tensor.shape.size() == 3)
    reject_quantized_stack(checkpoint, tensor.name);
  const bool packed =
      tensor.dtype == DType::kI16 || tensor.dtype == DType::kU16 || tensor.dtype == DType::kI32;
  if (packed && tensor.shape.size() >= 2 && tensor.name.ends_with(".weight")) {
    throw UnsupportedFormat(
        "{} holds {} codes, in a layout that is unsupported by this version. {}",
        checkpoint.place_of(tensor.name), name_of(tensor.dtype), kUseUnquantized);
  }
}

}  // namespace

StoredWeights::StoredWeights(Checkpoint checkpoint, Flaws flaws)
    : checkpoint_(std::move(checkpoint)),
      flaws_(flaws),
      quantization_(read_and_normalize(checkpoint_)),
      sparse_tensors_(expand_sparse_tensors(checkpoint_, quantization_.sparse_format)) {
  if (quantization_.dialect == &kCompressedTensorsDialect)
    joined_experts_ = separate_joined_experts(checkpoint_);
  const std::vector<TensorInfo> tensors = checkpoint_.tensors();
  std::set<std::string_view> markers;
  for (const auto& target : quantization_.targets) markers.insert(target.encoding.format->marker);
  if (quantization_.layer_encoding)
    markers.insert({".qweight", ".weight_scale", ".weight_scale_inv"});
  std::set<std::string> modules;
  for (const TensorInfo& tensor : tensors) {
    for (const std::string_view marker : markers) {
      if (!tensor.name.ends_with(marker)) continue;
      const std::string module = tensor.name.substr(0, tensor.name.size() - marker.size());
      if (modules.insert(module).second) add_layer(module);
    }
  }
  if (flaws_.collects()) add_layers_without_markers(tensors);
  std::set<std::string> taken;
  for (const StoredWeight* weight : quantized_) {
    const QuantizedLayer& layer = *weight->layer;
    for (const LayerTensor& tensor : layer.tensors()) taken.insert(tensor.name);
    // Some writers store these tensors with a layer although its scheme does not use them.
    for (const char* leaf : {"weight_zero_point", "weight_g_idx", "g_idx", "input_zero_point"})
      taken.insert(layer.name(leaf));
    for (const TensorInfo& tensor : activation_layout(layer)) {
      flaws_.require(checkpoint_, tensor);
      taken.insert(tensor.name);
    }
  }
  for (const TensorInfo& tensor : tensors) {
    if (!taken.contains(tensor.name) && !is_broken(parent_of(tensor.name))) add_tensor(tensor);
  }
}

void StoredWeights::amend(const std::string& tensor, Checkpoint::Reader reader) {
  const TensorInfo info = checkpoint_.at(tensor);
  checkpoint_.substitute(info, {info}, std::move(reader));
}

// A layer whose scales are missing should be reported as lacking them, and not as an unknown layer.
void StoredWeights::add_layers_without_markers(const std::vector<TensorInfo>& tensors) {
  if (quantization_.targets.empty() && !quantization_.layer_encoding) return;
  for (const TensorInfo& tensor : tensors) {
    const std::string module = parent_of(tensor.name);
    const StoredWeight* known = find(module + ".weight");
    if (known != nullptr || is_broken(module) || tensor.shape.size() != 2) continue;
    if (looks_quantized(tensor) || tensor.name.ends_with(".qzeros")) add_layer(module);
  }
}

// The `ignore` list is not consulted, because it may use a runtime's names and not the stored ones.
std::optional<Encoding> StoredWeights::encoding_of(const std::string& module) const {
  if (quantization_.layer_encoding) return quantization_.layer_encoding(checkpoint_, module);
  const auto& targets = quantization_.targets;
  const bool embeds = QuantizedLayer{module}.is_embedding();
  std::optional<Encoding> encoding =
      quantization_.encoding_of(module, embeds ? kEmbeddingClass : "");
  if (!encoding) encoding = quantization_.encoding_of(module, kLinearClass);
  const auto is_usual = [&](const auto& target) { return target.encoding == targets[0].encoding; };
  if (!encoding && std::ranges::all_of(targets, is_usual)) return targets[0].encoding;
  return encoding;
}

void StoredWeights::add_layer(const std::string& module) {
  const std::optional<Encoding> encoding = encoding_of(module);
  if (!encoding) {
    flaws_.report_mismatch(Flaw::kUndescribed, module,
                           "{}: {} is quantized, but none of the config's groups targets it",
                           checkpoint_.place(), module);
  }
  const std::optional<QuantizedLayer> described =
      encoding ? describe_layer(checkpoint_, module, *encoding, flaws_) : std::nullopt;
  if (!described) {
    broken_.insert(module);
    return;
  }
  const QuantizedLayer& layer = *described;
  // The weights are readable despite this mismatch, so it is reported only if flaws are collected.
  if (flaws_.collects() && quantization_.excludes && quantization_.excludes(module)) {
    flaws_.report(Flaw::kIgnored, module,
                  fmt::format("{}: {} is quantized, but the config leaves it dense.",
                              checkpoint_.place(), module));
  }
  if (quantization_.needs_group_tables && layer.scheme().strategy == Strategy::kGroup)
    flaws_.require(checkpoint_, {layer.name("g_idx"), DType::kI32, {layer.columns}});
  StoredWeight weight{
      {layer.name("weight"), dense_type(layer, checkpoint_.config()), {layer.rows, layer.columns}},
      layer};
  if (layer.stack > 0) {
    weight.name = module;
    weight.shape = {layer.stack, layer.rows / layer.stack, layer.columns};
  }
  quantized_.push_back(&(weights_[weight.name] = weight));
}

void StoredWeights::add_tensor(const TensorInfo& tensor) {
  require_known_layout(checkpoint_, tensor, quantization_.dialect != nullptr);
  if (quantization_.attention &&
      ends_with_any(tensor.name, {".q_scale", ".k_scale", ".v_scale", ".q_zero_point",
                                  ".k_zero_point", ".v_zero_point"})) {
    std::string name = tensor.name;
    // Some tools store these scales under the projections, and not under the attention module.
    if (ends_with_any(name, {".k_proj.k_scale", ".v_proj.v_scale"}))
      name = parent_of(parent_of(name)) + name.substr(name.rfind('.'));
    cache_scales_[tensor.name] = name;
  } else if (looks_quantized(tensor)) {
    broken_.insert(parent_of(tensor.name));
    flaws_.report_mismatch(Flaw::kUndescribed, tensor.name,
                           "{} ({}) belongs to a quantized layer that the config does not describe",
                           checkpoint_.place_of(tensor.name), name_of(tensor.dtype));
  } else if (!weights_.emplace(tensor.name, StoredWeight{tensor}).second) {
    flaws_.report(Flaw::kLayer, tensor.name,
                  fmt::format("{} is stored both dense and quantized. Export the model again.",
                              checkpoint_.place_of(tensor.name)));
  }
}

const StoredWeight* StoredWeights::find(const std::string& name) const {
  const auto found = weights_.find(name);
  return found == weights_.end() ? nullptr : &found->second;
}

Weight StoredWeights::read_rows(Backend& backend, const StoredWeight& weight, int64_t begin,
                                int64_t end) const {
  if (weight.layer) return load_slab(backend, checkpoint_, *weight.layer, begin, end);
  return checkpoint_.fetch(backend, weight.name, begin * weight.columns() * size_of(weight.dtype),
                           {end - begin, weight.columns()});
}

}  // namespace burnish
