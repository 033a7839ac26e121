#include "recipe/runtime_limits.h"

#include <algorithm>
#include <set>
#include "formats/expert_stacks.h"

namespace burnish {
namespace {

// Each gives a warning about one layer, or nothing. `last` says that no layer is fused after it.
using Limit = std::string (*)(const QuantizedLayer& layer, bool last);

std::string unusual_groups(const QuantizedLayer& layer, bool /*last*/) {
  const Scheme& scheme = layer.scheme();
  if (!scheme.has_free_group_size()) return "";
  const auto& inputs = layer.encoding.inputs;
  if (inputs && inputs->grid.floating && scheme.group_size != 128) {
    return fmt::format("With FP8 inputs, vLLM takes only groups of 128, not {}.",
                       scheme.group_size);
  }
  if (std::count(kUsualGroupSizes.begin(), kUsualGroupSizes.end(), scheme.group_size) > 0)
    return "";
  return fmt::format("vLLM's fast kernels take groups of 32, 64 or 128, not {}.",
                     scheme.group_size);
}

std::string unpacked_codes(const QuantizedLayer& layer, bool /*last*/) {
  const int bits = layer.scheme().grid.bits;
  if (layer.encoding.format != &int_quantized_format() || bits == 8) return "";
  return fmt::format(
      "As in llm-compressor, each {}-bit code takes a whole byte, which vLLM does not run on "
      "NVIDIA GPUs. `burnish convert --to compressed-tensors` packs them as it expects.",
      bits);
}

std::string fused_blocks(const QuantizedLayer& layer, bool last) {
  const Scheme& scheme = layer.scheme();
  if (scheme.strategy != Strategy::kBlock || last || layer.rows % scheme.block_rows == 0) return "";
  return fmt::format(
      "vLLM refuses this output: it fuses {} with the next layer, but its {} rows do not split "
      "into {}. FP8_DYNAMIC suits any shape.",
      layer.module, layer.rows, scheme.granularity());
}

std::string ragged_blocks(const QuantizedLayer& layer, bool /*last*/) {
  const Scheme& scheme = layer.scheme();
  if (scheme.strategy != Strategy::kBlock) return "";
  const Shape parts = layer.parts();
  const bool whole = layer.rows % scheme.block_rows == 0 && layer.columns % scheme.group_size == 0;
  if (whole && (parts[1] > 1 || parts[0] == 1)) return "";
  return fmt::format(
      "transformers may misread or refuse this output: compressed-tensors guesses the blocks of "
      "{}, [{}, {}], from the shape of its scales.",
      layer.module, layer.rows, layer.columns);
}

std::string ragged_inputs(const QuantizedLayer& layer, bool /*last*/) {
  const auto& inputs = layer.encoding.inputs;
  if (!inputs || inputs->divides(layer.columns)) return "";
  return fmt::format(
      "transformers cannot run this output: the {} inputs of {} do not split into {}.",
      layer.columns, layer.module, inputs->granularity());
}

std::string unusual_gptq(const QuantizedLayer& layer, bool /*last*/) {
  const Grid& grid = layer.scheme().grid;
  const bool usual = grid.symmetric && grid.bits % 4 == 0 && !layer.scattered;
  if (!layer.format().name.starts_with("GPTQ") || usual) return "";
  return "vLLM takes GPTQ's layout only with symmetric weights of 4 or 8 bits, and no desc_act.";
}

std::string whole_layer_ints(const QuantizedLayer& layer, bool /*last*/) {
  if (layer.encoding.format != &pack_quantized_format() || layer.is_embedding() ||
      layer.scheme().strategy != Strategy::kTensor) {
    return "";
  }
  return "vLLM takes weight-only integers by channel or group, not with one scale a layer.";
}

std::string packed_embedding(const QuantizedLayer& layer, bool /*last*/) {
  if (!layer.is_embedding() || !layer.format().name.ends_with("pack-quantized")) return "";
  return fmt::format("transformers cannot load this output, since {} is packed.", layer.module);
}

std::string unusual_experts(const QuantizedLayer& layer, bool /*last*/) {
  const Format* format = layer.encoding.format;
  const bool usual = format == &float_quantized_format() ||
                     (format == &pack_quantized_format() && layer.scheme().grid.symmetric);
  if (!is_expert(layer.module) || usual) return "";
  return fmt::format(
      "transformers misreads or refuses most models' experts as {}, whoever wrote them. It takes "
      "FP8_DYNAMIC, W4A16 and W8A16.",
      layer.scheme().description());
}

std::string rounded_expert_inputs(const QuantizedLayer& layer, bool last) {
  if (!is_expert(layer.module) || !layer.encoding.inputs || !unusual_experts(layer, last).empty())
    return "";
  return "transformers does not round the inputs of experts, so its results differ a little from "
         "those of vLLM and `burnish eval`.";
}

bool mixes_experts(const Plan& plan) {
  std::set<std::string> encodings;
  for (const auto& set : plan.sets) {
    if (is_expert(set.layers[0].target.module)) encodings.insert(set.encoding().description());
  }
  return encodings.size() > 1;
}

// transformers keeps experts in stacks, and fills a stack that it cannot make up with random
// values.
bool loses_experts(const Plan& plan, const Source& source, const Survey& survey) {
  std::set<std::string> quantized;
  bool packs = false;
  for (const auto& set : plan.sets) {
    quantized.insert(set.layers[0].target.module);
    packs = packs || set.encoding().format == &pack_quantized_format();
  }
  const std::string type = source.model_type();
  return std::any_of(survey.sets.begin(), survey.sets.end(), [&](const auto& set) {
    if (!is_expert(set[0].name)) return false;
    const bool dense = !quantized.contains(set[0].stored_name);
    const bool split = set[0].weight.weight().shape.size() == 2;
    if (type == "gpt_oss") return split || !dense;
    return type.starts_with("llama4") ? split && plan.sets.empty() : split && dense && packs;
  });
}

void warn_of_conv1d(const Plan& plan, const Survey& survey, Log& log) {
  std::set<std::string> names;
  for (const auto& set : survey.sets) {
    if (set[0].conv1d) names.insert(set[0].stored_name);
  }
  const auto is_conv1d = [&](const auto& set) {
    return names.contains(set.layers[0].target.module);
  };
  if (std::none_of(plan.sets.begin(), plan.sets.end(), is_conv1d)) return;
  log.warn(
      "transformers loads this output with random weights in its quantized layers: it builds them "
      "as Conv1D, and unpacks only Linear. `burnish eval` and `generate` run it, and `burnish "
      "convert --to dense` gives what transformers can.");
}

bool packs_siglip(const Plan& plan, const Source& source) {
  const Json type = source.checkpoint().config()["vision_config"]["model_type"];
  return type.equals("siglip_vision_model") &&
         std::any_of(plan.sets.begin(), plan.sets.end(), [](const auto& set) {
           const QuantizedLayer& layer = set.layers[0].target;
           return layer.module.find("vision_tower.") != std::string::npos &&
                  layer.format().name.ends_with("pack-quantized");
         });
}

std::string first_breach(const Plan& plan, Limit limit) {
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) {
      if (std::string warning = limit(layer.target, &layer == &set.layers.back());
          !warning.empty()) {
        return warning;
      }
    }
  }
  return "";
}

}  // namespace

void warn_of_runtime_limits(const Plan& plan, const Source& source, const Survey& survey,
                            Log& log) {
  if (loses_experts(plan, source, survey)) {
    log.warn(
        "transformers loads this output with random experts: it cannot stack them from this layout "
        "for a \"{}\" model.",
        source.model_type());
  }
  if (mixes_experts(plan))
    log.warn("transformers misreads or refuses this output: it decodes all experts by one scheme.");
  if (packs_siglip(plan, source))
    log.warn("transformers cannot load this output, since its SigLIP tower is packed.");
  warn_of_conv1d(plan, survey, log);
  if (has_online_use(plan.transforms)) {
    log.warn(
        "transformers ignores rotations that run with the model, and so gives nonsense for this "
        "output. `burnish eval` and `generate` apply them.");
  } else if (plan.sets.empty() && plan.attention && !plan.attention->covers(kQueries)) {
    log.warn("transformers cannot load this output, since only its KV cache is quantized.");
  }
  for (const Limit limit :
       {unusual_groups, unpacked_codes, fused_blocks, ragged_blocks, ragged_inputs,
        whole_layer_ints, packed_embedding, unusual_experts, rounded_expert_inputs, unusual_gptq}) {
    if (const std::string warning = first_breach(plan, limit); !warning.empty())
      log.warn("{}", warning);
  }
}

}  // namespace burnish
