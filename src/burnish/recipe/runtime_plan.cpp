#include "recipe/runtime_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/load_guard.h"
#include "recipe/architecture_limits.h"
#include "recipe/dequantizing.h"
#include "recipe/runtime_limits.h"

namespace burnish {
namespace {

// The greatest shares of the weights that stay dense for the required runtime and for the other.
// Past the first the job is refused, and past the second the other runtime is not served.
constexpr double kMostDenseForRequired = 0.5;
constexpr double kMostDenseForWanted = 0.1;
// Below this share, users need not act on what stays dense.
constexpr double kSlightShare = 0.05;

using LayerNames = std::set<std::string>;

// The layers that must stay dense if `runtime` is to load the output. Nothing if that would not be
// enough, or would take layers that are not given up for it.
std::optional<LayerNames> must_stay_dense(const Plan& plan, const Source& source,
                                          const Survey& survey, const Dialect& dialect,
                                          RuntimeId runtime, bool is_required) {
  // Only a recipe reaches these, and then on purpose.
  LayerNames ends;
  for (const std::vector<LinearLayer>& set : survey.others) {
    if (set[0].role == Role::kHead || set[0].role == Role::kEmbedding)
      ends.insert(set[0].stored_name);
  }
  const bool dequantizes = runtime == kTransformers && dequantizes_on_load(plan, source);
  LayerNames names;
  for (const Plan::Set& set : plan.sets) {
    const std::string_view storage = storage_kind(set.encoding(), dialect.method);
    if (storage.empty()) continue;
    if (!dequantizes &&
        source.architecture.failures().outcome(runtime, storage) >= LoadOutcome::kMisreads)
      return std::nullopt;
    for (const Plan::Layer& layer : set.layers) {
      const std::string& module = layer.target.module;
      const std::optional<LayerFacts> facts = source.architecture.layer(module);
      if (!facts ||
          layer_outcome(module, *facts, runtime, storage, dequantizes) < LoadOutcome::kMisreads)
        continue;
      if (is_expert(module) || (!is_required && ends.contains(module))) return std::nullopt;
      names.insert(module);
    }
  }
  // Layers that share an input are stored alike.
  const auto is_named = [&](const LinearLayer& layer) { return names.contains(layer.stored_name); };
  for (const std::vector<LinearLayer>& set : survey.sets) {
    if (std::ranges::none_of(set, is_named)) continue;
    for (const LinearLayer& layer : set) names.insert(layer.stored_name);
  }
  return names;
}

double weights_in(const Plan& plan, const LayerNames& names) {
  int64_t count = 0;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers)
      count += names.contains(layer.target.module) ? layer.target.rows * layer.target.columns : 0;
  }
  return static_cast<double>(count);
}

// Adds the layers whose shapes do not suit vLLM's kernel, if they are few. Otherwise another scheme
// is the better remedy.
void add_misfits(const Plan& plan, const Dialect& dialect, LayerNames& names) {
  LayerNames misfits;
  for (const Plan::Set& set : plan.sets) {
    if (is_expert(set.layers[0].target.module) || !misfits_vllm(set, dialect.method)) continue;
    for (const Plan::Layer& layer : set.layers) misfits.insert(layer.target.module);
  }
  if (weights_in(plan, misfits) <= kSlightShare * static_cast<double>(plan.quantized_weights()))
    names.merge(misfits);
}

LoadOutcome outcome_of(const std::vector<Limit>& limits) {
  const Limit* worst = worst_of(limits);
  return worst == nullptr ? LoadOutcome::kLoads : worst->outcome;
}

void warn_once_each(const std::vector<Limit>& limits, Log& log) {
  std::set<std::string_view> topics;
  for (const Limit& limit : limits) {
    if (!topics.insert(limit.topic).second) continue;
    log.add(limit.outcome == LoadOutcome::kUnknown ? LogLevel::kNote : LogLevel::kWarning,
            limit.message);
  }
}

[[noreturn]] void refuse(const Lineup& lineup, const Limit& limit) {
  const RuntimeId other = limit.runtime == kVllm ? kTransformers : kVllm;
  const bool other_loads = outcome_of(limits_of(lineup, other)) == LoadOutcome::kLoads;
  throw InputError("{} To write this output all the same, pass {}.", limit.message,
                   other_loads ? fmt::format("--runtime {}, which loads it", runtime_names()[other])
                               : "--runtime none");
}

}  // namespace

void keep_dense_for_runtimes(Plan& plan, const Source& source, const Survey& survey,
                             const Dialect& dialect, Log& log) {
  const RuntimeTarget target(plan.runtime, source.architecture);
  const auto asked = static_cast<double>(plan.quantized_weights());
  for (const RuntimeId runtime : target.runtimes()) {
    const bool is_required = runtime == target.required;
    std::optional<LayerNames> names =
        must_stay_dense(plan, source, survey, dialect, runtime, is_required);
    if (names && runtime == kVllm) add_misfits(plan, dialect, *names);
    if (!names || names->empty()) continue;
    const auto stays = [&](const Plan::Layer& layer) {
      return names->contains(layer.target.module);
    };
    const double share = weights_in(plan, *names) / asked;
    if (share > (is_required ? kMostDenseForRequired : kMostDenseForWanted)) continue;
    for (Plan::Set& set : plan.sets) std::erase_if(set.layers, stays);
    std::erase_if(plan.sets, [](const Plan::Set& set) { return set.layers.empty(); });
    log.add(share < kSlightShare ? LogLevel::kNote : LogLevel::kWarning,
            fmt::format("{} cannot load {} in this scheme, so {} dense: {}. That is {:.1f}% of the "
                        "weights to quantize. `--runtime {}` quantizes {} too.",
                        name_of(runtime), count_of(std::ssize(*names), "layer"),
                        names->size() > 1 ? "they stay" : "it stays",
                        list_of({names->begin(), names->end()}, 2), 100 * share,
                        is_required ? "none" : runtime_names()[*target.required],
                        names->size() > 1 ? "them" : "it"));
  }
}

void guard_against_misreading(Plan& plan, const Source& source, const Survey& survey, Log& log) {
  const Lineup lineup(plan, source, survey);
  for (const RuntimeId runtime : kRuntimes) {
    std::vector<Limit> limits = limits_of(lineup, runtime);
    const auto misread = std::ranges::find(limits, LoadOutcome::kMisreads, &Limit::outcome);
    if (misread != limits.end() && lineup.is_compressed_tensors() &&
        plan.runtime != RuntimeChoice::kNone) {
      plan.config =
          with_quantization(plan.config, with_guard(quantization_section(plan.config), runtime));
      misread->message += fmt::format(" The output's config makes {} stop with an error instead.",
                                      name_of(runtime));
      limits = {*misread};
    }
    // The summary says all that matters of a runtime that the user has passed over.
    const RuntimeTarget target(plan.runtime, source.architecture);
    if (!target.required || runtime == target.required || runtime == target.wanted)
      warn_once_each(limits, log);
  }
}

void require_runtime(Plan& plan, const Source& source, const Survey& survey, Log& log) {
  const Lineup lineup(plan, source, survey);
  const RuntimeTarget target(plan.runtime, source.architecture);
  const bool is_default = plan.runtime == RuntimeChoice::kAuto;
  for (const RuntimeId runtime : target.runtimes()) {
    // AWQ's and GPTQ's layouts are asked for by name, often for other loaders, and have no guard.
    const bool needs_load =
        runtime == target.required && (lineup.is_compressed_tensors() || !is_default);
    const bool lacks_guard = !lineup.is_compressed_tensors() && !lineup.method.empty();
    if (!needs_load && !lacks_guard) continue;
    const std::vector<Limit> limits = limits_of(lineup, runtime);
    const Limit* worst = worst_of(limits);
    if (worst == nullptr || (worst->topic == Limit::kSource && is_default)) continue;
    if (worst->outcome == LoadOutcome::kMisreads ||
        (worst->outcome == LoadOutcome::kRefuses && needs_load)) {
      refuse(lineup, *worst);
    }
  }
  guard_against_misreading(plan, source, survey, log);
}

void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log) {
  const VllmTarget target{find_gpu_model(gpu)};
  Log guesses;
  const Survey survey = survey_layers(source, guesses);
  const VllmVerdict verdict = judge_for_vllm(Lineup(plan, source, survey), target);
  if (outcome_of(verdict.limits) >= LoadOutcome::kMisreads) {
    throw InputError("The output would not run on {}, by the table for vLLM {}. {}",
                     target.gpu->description(), release_of(kVllm),
                     worst_of(verdict.limits)->message);
  }
  warn_once_each(verdict.limits, log);
  std::vector<std::string> kernels;
  for (const auto& entry : verdict.kernels) kernels.push_back(entry.first);
  if (!kernels.empty() && outcome_of(verdict.limits) == LoadOutcome::kLoads) {
    log.note("On {}, vLLM {} runs this with {}.", target.gpu->name, release_of(kVllm),
             list_of(kernels));
  }
}

}  // namespace burnish
