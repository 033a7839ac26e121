#include "runtimes/transformers.h"

#include <algorithm>
#include <set>

#include "quant/configs/sparsity_config.h"
#include "runtimes/architecture_limits.h"
#include "runtimes/dequantizing.h"

namespace burnish {
namespace {

// These rules hold for every architecture. Each returns a clause that says what is wrong, or "".

std::string ragged_blocks(const RuntimeView& /*view*/, const QuantizedLayer& layer) {
  const Scheme& scheme = layer.scheme();
  if (scheme.strategy != Strategy::kBlock) return "";
  const Shape parts = layer.parts();
  const bool whole = layer.rows % scheme.block_rows == 0 && layer.columns % scheme.group_size == 0;
  if (whole && (parts[1] > 1 || parts[0] == 1)) return "";
  return fmt::format(
      "compressed-tensors guesses the blocks of {}, [{}, {}], from the shape of its scales",
      layer.module, layer.rows, layer.columns);
}

std::string ragged_inputs(const RuntimeView& /*view*/, const QuantizedLayer& layer) {
  const auto& inputs = layer.encoding.inputs;
  if (!inputs || inputs->divides(layer.columns)) return "";
  return fmt::format("the {} input channels of {} do not split into {}", layer.columns,
                     layer.module, inputs->granularity());
}

std::string packed_embedding(const RuntimeView& /*view*/, const QuantizedLayer& layer) {
  if (!layer.is_embedding() || !layer.format().name.ends_with("pack-quantized")) return "";
  return fmt::format("the embedding {} is packed", layer.module);
}

std::string old_layout(const RuntimeView& /*view*/, const QuantizedLayer& layer) {
  if (layer.encoding.format != &padded_pack_quantized_format()) return "";
  return fmt::format("the packed words of {} are padded, as before compressed-tensors 0.18",
                     layer.module);
}

std::string dropped_layout(const RuntimeView& /*view*/, const QuantizedLayer& layer) {
  if (layer.encoding.format != &marlin24_format() && !layer.scattered) return "";
  return fmt::format("compressed-tensors has dropped {}", layer.scattered ? "g_idx" : "marlin-24");
}

// transformers dequantizes such experts itself, as it stacks them.
bool is_stacked_on_load(const RuntimeView& view, const std::string& module) {
  if (!is_expert(module)) return false;
  const std::optional<LayerFacts> facts = view.source.architecture.layer(module);
  return !facts || facts->kind == LayerFacts::kStacked;
}

// The facts about an architecture cover its experts' formats, but not the shapes of their scales.
std::string unusual_experts(const RuntimeView& view, const QuantizedLayer& layer) {
  if (!is_stacked_on_load(view, layer.module)) return "";
  const std::string_view storage = storage_kind(layer.encoding, view.method);
  const bool fails = storage == "fp8"
                         ? layer.scheme().group_size > 0
                         : storage != "packed" && !view.source.architecture.layer(layer.module);
  if (!fails) return "";
  return fmt::format(
      "it dequantizes experts from schemes such as FP8_DYNAMIC and W4A16, but not from {}",
      layer.scheme().description());
}

std::string skipped_inputs(const RuntimeView& view, const QuantizedLayer& layer) {
  if (!layer.encoding.inputs) return "";
  if (view.dequantizes())
    return "it dequantizes the weights as it loads them, and does not quantize activations";
  return is_stacked_on_load(view, layer.module) ? "it does not quantize the activations of experts"
                                                : "";
}

std::string mixed_schemes(const RuntimeView& view) {
  if (!view.dequantizes() || !view.has_several_encodings()) return "";
  return fmt::format("with `{}`, it dequantizes all layers with one scheme", kDequantizeKey);
}

std::string mixed_experts(const RuntimeView& view) {
  const Encoding* first = nullptr;
  for (const std::vector<QuantizedLayer>& set : view.sets) {
    if (!is_expert(set[0].module)) continue;
    if (first == nullptr) first = &set[0].encoding;
    if (set[0].encoding != *first && is_stacked_on_load(view, set[0].module))
      return "it dequantizes all experts with one scheme";
  }
  return "";
}

std::string partly_dense_experts(const RuntimeView& view) {
  // For a quantized Llama 4, transformers builds separate layers for each expert.
  if (dense_layout_outcome(view.source.architecture, {}, kTransformers, "packed") ==
      LoadOutcome::kLoads)
    return "";
  for (const LinearLayer* layer : view.layer_index.layers()) {
    const std::string& module = layer->stored_name;
    if (!is_expert(module) || layer->role == Role::kMtp || view.encoding_of(module) != nullptr ||
        view.dense_experts.contains(experts_of(module)) || !is_stacked_on_load(view, module))
      continue;
    return fmt::format("it stacks all of {}, and only some of them are quantized",
                       experts_of(module));
  }
  return "";
}

std::string rotations(const RuntimeView& view) {
  return view.rotates ? "it ignores the online rotations" : "";
}

std::string cache_alone(const RuntimeView& view) {
  const bool alone = view.sets.empty() && view.attention && !view.attention->covers(kQueries);
  return alone ? "only its KV cache is quantized" : "";
}

std::string bitmasks(const RuntimeView& view) {
  return read_sparse_format(view.section) != nullptr ? "it no longer reads bitmask formats" : "";
}

template <typename Reason>
struct TransformersRule {
  std::string_view topic;
  LoadOutcome outcome;
  Reason* reason;
};

using ModelRule = TransformersRule<std::string(const RuntimeView&)>;
using LayerRule = TransformersRule<std::string(const RuntimeView&, const QuantizedLayer&)>;

constexpr auto kModelRules = std::to_array<ModelRule>(
    {{"mixed experts", LoadOutcome::kMisreads, mixed_experts},
     {"partly dense experts", LoadOutcome::kMisreads, partly_dense_experts},
     {"mixed schemes", LoadOutcome::kMisreads, mixed_schemes},
     {"rotations", LoadOutcome::kMisreads, rotations},
     {"cache alone", LoadOutcome::kRefuses, cache_alone},
     {"bitmasks", LoadOutcome::kMisreads, bitmasks}});
constexpr auto kLayerRules =
    std::to_array<LayerRule>({{"ragged blocks", LoadOutcome::kMisreads, ragged_blocks},
                              {"ragged inputs", LoadOutcome::kRefuses, ragged_inputs},
                              {"packed embedding", LoadOutcome::kRefuses, packed_embedding},
                              {Limit::kPadded, LoadOutcome::kMisreads, old_layout},
                              {Limit::kScattered, LoadOutcome::kRefuses, dropped_layout},
                              {"unusual experts", LoadOutcome::kMisreads, unusual_experts},
                              {"skipped inputs", LoadOutcome::kLoads, skipped_inputs}});

}  // namespace

std::vector<Limit> transformers_limits(const RuntimeView& view) {
  std::vector<Limit> limits = architecture_limits(view, kTransformers);
  // Other quantization formats have their own loaders.
  if (!view.is_compressed_tensors()) return limits;
  const auto add = [&](const auto& rule, const std::string& subject, const std::string& reason) {
    if (reason.empty()) return;
    const std::string start =
        rule.outcome == LoadOutcome::kLoads
            ? "transformers gives slightly different results from `burnish eval`"
            : what_it_does(kTransformers, rule.outcome) + " this checkpoint";
    limits.push_back(
        {kTransformers, rule.outcome, rule.topic, subject, fmt::format("{}: {}.", start, reason)});
  };
  for (const ModelRule& rule : kModelRules) add(rule, kConfigFile, rule.reason(view));
  for (const LayerRule& rule : kLayerRules) {
    for (const std::vector<QuantizedLayer>& set : view.sets) {
      for (const QuantizedLayer& layer : set) {
        if (!is_later_expert(layer.module)) add(rule, layer.module, rule.reason(view, layer));
      }
    }
  }
  if (!view.sets.empty() && !view.dequantizes() && bypasses_decoding_hook(view.source)) {
    limits.push_back(
        {kTransformers, LoadOutcome::kLoads, Limit::kUsage, kConfigFile,
         "In transformers, run `model.hf_quantizer.compressor.decompress_model(model)` once before "
         "calls such as `generate` and `encode`. In sentence-transformers, that `model` is the "
         "attribute `transformers_model`."});
  }
  return limits;
}

}  // namespace burnish
