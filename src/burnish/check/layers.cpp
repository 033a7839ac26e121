// Checks quantized layers against what runtimes do with them.

#include <algorithm>

#include "check/audit.h"
#include "quant/schemes/input_quantizer.h"
#include "runtimes/runtime_view.h"

namespace burnish {
namespace {

using Set = std::span<const LinearLayer>;

std::optional<Encoding> encoding_of(const LinearLayer& layer) {
  const std::optional<QuantizedLayer>& stored = layer.weight.weight().layer;
  return stored ? std::optional(stored->encoding) : std::nullopt;
}

// Returns the first layer whose encoding differs from that of `set[0]`, or null.
const LinearLayer* first_with_other_encoding(Set set) {
  const auto odd = std::ranges::find_if(
      set, [&](const LinearLayer& layer) { return encoding_of(layer) != encoding_of(set[0]); });
  return odd == set.end() ? nullptr : &*odd;
}

// Returns the name of the scale that fused layers must share, or "" if the layer has none.
std::string shared_scale_of(const QuantizedLayer& layer, bool of_inputs) {
  if (of_inputs) {
    const bool has_one =
        layer.encoding.has_scale(Side::kInput) && layer.encoding.inputs->grid.symmetric;
    return has_one ? activation_layout(layer)[0].name : "";
  }
  const bool nested = layer.scheme().grid.scaling == Scaling::kNested;
  return nested ? layer.tensor(TensorRole::kGlobalScale).name : "";
}

void audit_schemes(Set set, const std::string& place, Findings& findings) {
  const LinearLayer* odd = first_with_other_encoding(set);
  if (odd == nullptr) return;
  const auto describe = [](const LinearLayer& layer) {
    return encoding_of(layer) ? encoding_of(layer)->description() : "dense";
  };
  // Dequantizing one expert is no repair, because it would then differ from the other experts.
  const Rule rule =
      rules::kFusedSchemes.with(is_expert(odd->name) ? repairs::kNone : repairs::kDecode);
  for (const LinearLayer& layer : set) {
    findings.add(rule, layer.stored_name,
                 "{}: vLLM fuses {} ({}) with {} ({}), and so needs one scheme for both.", place,
                 set[0].name, describe(set[0]), odd->name, describe(*odd));
  }
}

void audit_scale_mismatches(const Source& source, const LayerIndex& layer_index, bool of_inputs,
                            Findings& findings) {
  for (const auto& [layers, tensors, scales, widest] :
       find_scale_mismatches(source, layer_index, of_inputs)) {
    Rule rule = of_inputs ? rules::kFusedInputScales : rules::kFusedGlobalScales;
    const char* outcome = of_inputs ? "clips their input" : "scales the others' weights wrongly";
    if (of_inputs && !layers[0]->encoding.inputs->dynamic) {
      rule = rule.as(Severity::kWarning);
      outcome = "gives different results from transformers";
    }
    for (size_t i = 0; i < layers.size(); ++i) {
      if (scales[i] == scales[widest]) continue;
      findings.add(rule, tensors[i],
                   "{} is {}, but `{}` is {}. vLLM fuses those layers and takes one of the values, "
                   "which {}.",
                   source.checkpoint().place_of(tensors[i]), scales[i], tensors[widest],
                   scales[widest], outcome);
    }
  }
}

void audit_layout(const QuantizedLayer& layer, const std::string& place, Findings& findings) {
  if (layer.encoding.format == &kPaddedPackQuantizedFormat) {
    findings.add(rules::kPaddedPacking, layer.module,
                 "{}: the {}-bit codes of {} are padded to whole words, as before "
                 "compressed-tensors 0.18. Later releases decode them to nonsense, with no error.",
                 place, layer.scheme().grid.bits, layer.module);
  }
  if (layer.scattered) {
    findings.add(rules::kScatteredGroups, layer.module,
                 "{}: the groups of {} are scattered over its columns (g_idx). compressed-tensors "
                 "and vLLM have dropped g_idx. `burnish convert --to dense` dequantizes the model "
                 "exactly, and `burnish compress` quantizes it again.",
                 place, layer.module);
  }
}

}  // namespace

std::vector<ScaleMismatch> find_scale_mismatches(const Source& source,
                                                 const LayerIndex& layer_index, bool of_inputs) {
  std::vector<ScaleMismatch> mismatches;
  for (const Set set : all_sets(layer_index)) {
    if (set.size() < 2 || !encoding_of(set[0]) || first_with_other_encoding(set) != nullptr)
      continue;
    ScaleMismatch mismatch;
    for (const LinearLayer& member : set) {
      const QuantizedLayer& layer = *member.weight.weight().layer;
      const std::string name = shared_scale_of(layer, of_inputs);
      const TensorInfo* tensor = source.checkpoint().find(name);
      if (tensor == nullptr || !is_weight_type(tensor->dtype) || element_count(tensor->shape) != 1)
        continue;
      const float scale = load_float(tensor->dtype, source.checkpoint().read(name).row(0), 0);
      if (!(scale > 0 && std::isfinite(scale))) continue;  // `scan_values` reports bad scales.
      mismatch.layers.push_back(&layer);
      mismatch.tensors.push_back(name);
      mismatch.scales.push_back(scale);
    }
    const auto [least, greatest] = std::ranges::minmax_element(mismatch.scales);
    if (mismatch.scales.empty() || *least == *greatest) continue;
    const QuantizedLayer& first = *mismatch.layers[0];
    const bool global = !of_inputs || first.encoding.inputs->dynamic;
    const bool divides = global && !first.format().reciprocal_scales;
    mismatch.widest = (divides ? least : greatest) - mismatch.scales.begin();
    mismatches.push_back(std::move(mismatch));
  }
  return mismatches;
}

void audit_layers(const Source& source, const LayerIndex& layer_index, Findings& findings) {
  const std::string place = source.checkpoint().place();
  for (const Set set : all_sets(layer_index)) audit_schemes(set, place, findings);
  for (const bool of_inputs : {false, true})
    audit_scale_mismatches(source, layer_index, of_inputs, findings);
  // GPTQ's own loaders still accept g_idx.
  if (source.weights->quantization().dialect == &kCompressedTensorsDialect) {
    for (const StoredWeight* weight : source.weights->quantized())
      audit_layout(*weight->layer, place, findings);
  }
  for (const LinearLayer* layer : layer_index.layers()) {
    if (!encoding_of(*layer)) continue;
    if (layer->role == Role::kRouter) {
      findings.add(rules::kQuantizedRouter, layer->stored_name,
                   "{}: the router {} is quantized. Most runtimes build routers dense, and then "
                   "cannot load it.",
                   place, layer->name);
    } else if (layer->role == Role::kTower) {
      findings.add(
          rules::kQuantizedTower, layer->stored_name,
          "{}: {} is quantized. In some models, runtimes keep vision towers, projectors and "
          "other auxiliary layers dense.",
          place, layer->name);
    }
  }
}

}  // namespace burnish
