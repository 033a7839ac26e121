#include "recipe/runtime_limits.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/expert_stacks.h"
#include "formats/model_types.h"

namespace burnish {
namespace {

// Each of these rules for transformers gives a warning, or nothing.

std::string ragged_blocks(const QuantizedLayer& layer) {
  const Scheme& scheme = layer.scheme();
  if (scheme.strategy != Strategy::kBlock) return "";
  const Shape parts = layer.parts();
  const bool whole = layer.rows % scheme.block_rows == 0 && layer.columns % scheme.group_size == 0;
  if (whole && (parts[1] > 1 || parts[0] == 1)) return "";
  return fmt::format(
      "transformers may misread or refuse this checkpoint: compressed-tensors guesses the blocks "
      "of {}, [{}, {}], from the shape of its scales.",
      layer.module, layer.rows, layer.columns);
}

std::string ragged_inputs(const QuantizedLayer& layer) {
  const auto& inputs = layer.encoding.inputs;
  if (!inputs || inputs->divides(layer.columns)) return "";
  return fmt::format(
      "transformers cannot run this checkpoint: the {} inputs of {} do not split into {}.",
      layer.columns, layer.module, inputs->granularity());
}

bool is_packed(const QuantizedLayer& layer) {
  return layer.format().name.ends_with("pack-quantized");
}

std::string packed_embedding(const QuantizedLayer& layer) {
  if (!layer.is_embedding() || !is_packed(layer)) return "";
  return fmt::format("transformers cannot load this checkpoint, since {} is packed.", layer.module);
}

std::string unusual_experts(const QuantizedLayer& layer) {
  const Format* format = layer.encoding.format;
  const bool usual = format == &float_quantized_format() ||
                     (format == &pack_quantized_format() && layer.scheme().grid.symmetric);
  if (!is_expert(layer.module) || usual) return "";
  return fmt::format(
      "transformers misreads or refuses most models' experts as {}, whoever wrote them. It takes "
      "FP8_DYNAMIC, W4A16 and W8A16.",
      layer.scheme().description());
}

std::string rounded_expert_inputs(const QuantizedLayer& layer) {
  if (!is_expert(layer.module) || !layer.encoding.inputs || !unusual_experts(layer).empty())
    return "";
  return "transformers does not round the inputs of experts, so its results differ a little from "
         "those of vLLM and `burnish eval`.";
}

std::set<std::string> quantized_modules(const Lineup& lineup) {
  std::set<std::string> modules;
  for (const auto& set : lineup.sets) modules.insert(set[0].module);
  return modules;
}

// transformers keeps experts in stacks, and fills a stack that it cannot make up with random
// values.
std::string lost_experts(const Lineup& lineup) {
  if (lineup.method == gpt_oss_dialect().method) return "";  // Those stay in their stacks.
  const std::set<std::string> quantized = quantized_modules(lineup);
  const bool packs = std::any_of(lineup.sets.begin(), lineup.sets.end(), [](const auto& set) {
    return set[0].encoding.format == &pack_quantized_format();
  });
  const StorageHabits habits = habits_of(lineup.source.checkpoint().config());
  const auto is_lost = [&](const std::vector<LinearLayer>& set) {
    if (!is_expert(set[0].name)) return false;
    const bool dense = !quantized.contains(set[0].stored_name);
    const bool split = set[0].weight.weight().shape.size() == 2;
    if (habits.keeps_stacks) return split || !dense;
    return habits.splits_experts ? split && lineup.sets.empty() : split && dense && packs;
  };
  if (std::none_of(lineup.survey.sets.begin(), lineup.survey.sets.end(), is_lost)) return "";
  return fmt::format(
      "transformers loads this checkpoint with random experts: it cannot stack them from this "
      "layout for a \"{}\" model.",
      lineup.source.model_type());
}

std::string mixed_experts(const Lineup& lineup) {
  std::set<std::string> encodings;
  for (const auto& set : lineup.sets) {
    if (is_expert(set[0].module)) encodings.insert(set[0].encoding.description());
  }
  if (encodings.size() < 2) return "";
  return "transformers misreads or refuses this checkpoint: it decodes all experts by one scheme.";
}

std::string packed_siglip(const Lineup& lineup) {
  const auto packs_tower = [](const std::vector<QuantizedLayer>& set) {
    return set[0].module.find("vision_tower.") != std::string::npos && is_packed(set[0]);
  };
  const Json type = lineup.source.checkpoint().config()["vision_config"]["model_type"];
  if (!type.equals("siglip_vision_model") ||
      std::none_of(lineup.sets.begin(), lineup.sets.end(), packs_tower)) {
    return "";
  }
  return "transformers cannot load this checkpoint, since its SigLIP tower is packed.";
}

std::string quantized_conv1d(const Lineup& lineup) {
  const std::set<std::string> quantized = quantized_modules(lineup);
  const auto is_lost = [&](const std::vector<LinearLayer>& set) {
    return set[0].conv1d && quantized.contains(set[0].stored_name);
  };
  if (std::none_of(lineup.survey.sets.begin(), lineup.survey.sets.end(), is_lost)) return "";
  return "transformers loads this checkpoint with random weights in its quantized layers: it "
         "builds them as Conv1D, and unpacks only Linear. `burnish eval` and `generate` run it, "
         "and `burnish convert --to dense` gives what transformers can.";
}

std::string rotations(const Lineup& lineup) {
  if (!lineup.rotates) return "";
  return "transformers ignores rotations that run with the model, and so gives nonsense for this "
         "checkpoint. `burnish eval` and `generate` apply them.";
}

std::string cache_alone(const Lineup& lineup) {
  if (lineup.rotates || !lineup.sets.empty() || !lineup.attention ||
      lineup.attention->covers(kQueries)) {
    return "";
  }
  return "transformers cannot load this checkpoint, since only its KV cache is quantized.";
}

template <typename Subject>
struct Check {
  std::string_view topic;
  std::string (*warning)(const Subject& subject);
};

constexpr auto kModelRules = std::to_array<Check<Lineup>>({{"lost experts", lost_experts},
                                                           {"mixed experts", mixed_experts},
                                                           {"siglip", packed_siglip},
                                                           {"conv1d", quantized_conv1d},
                                                           {"rotations", rotations},
                                                           {"cache alone", cache_alone}});
constexpr auto kLayerRules =
    std::to_array<Check<QuantizedLayer>>({{"ragged blocks", ragged_blocks},
                                          {"ragged inputs", ragged_inputs},
                                          {"packed embedding", packed_embedding},
                                          {"unusual experts", unusual_experts},
                                          {"expert inputs", rounded_expert_inputs}});

void warn_once_each(const std::vector<Limit>& limits, Log& log) {
  std::set<std::string_view> topics;
  for (const Limit& limit : limits) {
    if (topics.insert(limit.topic).second) log.warn("{}", limit.message);
  }
}

}  // namespace

std::vector<Limit> transformers_limits(const Lineup& lineup) {
  std::vector<Limit> limits;
  const auto add = [&](std::string_view topic, const std::string& subject, std::string warning) {
    if (!warning.empty())
      limits.push_back({Limit::kTransformers, topic, subject, std::move(warning)});
  };
  for (const auto& [topic, warning] : kModelRules) add(topic, kConfigFile, warning(lineup));
  // Other tools' layouts have loaders of their own.
  if (lineup.method != compressed_tensors_dialect().method) return limits;
  for (const auto& [topic, warning] : kLayerRules) {
    for (const std::vector<QuantizedLayer>& set : lineup.sets) {
      for (const QuantizedLayer& layer : set) add(topic, layer.module, warning(layer));
    }
  }
  return limits;
}

void warn_of_runtime_limits(const Plan& plan, const Source& source, const Survey& survey,
                            Log& log) {
  const Lineup lineup(plan, source, survey);
  warn_once_each(judge_for_vllm(lineup, {}).limits, log);
  warn_once_each(transformers_limits(lineup), log);
}

void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log) {
  const VllmTarget target{find_gpu_model(gpu)};
  Log guesses;
  const Survey survey = survey_layers(source, guesses);
  const VllmVerdict verdict = judge_for_vllm(Lineup(plan, source, survey), target);
  for (const Limit& limit : verdict.limits) {
    if (limit.kind != Limit::kVllmRefuses) continue;
    throw InputError("The output would not run on {}, by the table for vLLM {}. {}",
                     target.gpu->description(), kVllmRelease, limit.message);
  }
  warn_once_each(verdict.limits, log);
  std::vector<std::string> kernels;
  for (const auto& entry : verdict.kernels) kernels.push_back(entry.first);
  if (!kernels.empty())
    log.note("On {}, vLLM {} runs this with {}.", target.gpu->name, kVllmRelease, list_of(kernels));
}

std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source) {
  Log guesses;
  const Survey survey = survey_layers(source, guesses);
  return tensor_parallel_sizes(Lineup(plan, source, survey));
}

}  // namespace burnish
