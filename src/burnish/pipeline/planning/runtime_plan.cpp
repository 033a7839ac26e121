#include "pipeline/planning/runtime_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "quant/configs/load_guard.h"
#include "runtimes/architecture_limits.h"
#include "runtimes/dequantizing.h"
#include "runtimes/runtime_limits.h"

namespace burnish {
namespace {

// The largest fractions of the weights that may stay dense for the required runtime and for the
// other runtime. Above the first the job is refused, and above the second the other runtime is
// given up.
constexpr double kMostDenseForRequired = 0.5;
constexpr double kMostDenseForWanted = 0.1;
// Below this fraction, dense layers get a note and not a warning.
constexpr double kSlightShare = 0.05;

using LayerNames = std::set<std::string>;

RuntimeView view_of(const Plan& plan, const Source& source, const LayerIndex& layer_index) {
  std::map<std::string, QuantizedLayer> layers;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) layers.emplace(layer.target.module, layer.target);
  }
  RuntimeView view(source, layer_index, plan.config, std::move(layers));
  view.attention = plan.attention;
  view.rotates = has_online_use(plan.transform_config);
  view.dense_experts = plan.experts.dense_layouts;
  view.joined_experts = plan.experts.joined;
  return view;
}

// The layers that must stay dense for `runtime` to load the output. Returns nothing if that would
// not be enough, or would include experts, or a head or embedding for a runtime that is not
// required.
std::optional<LayerNames> must_stay_dense(const Plan& plan, const Source& source,
                                          const LayerIndex& layer_index, const Dialect& dialect,
                                          RuntimeId runtime, bool is_required) {
  // A head or an embedding is quantized only if a recipe asks for it.
  LayerNames ends;
  for (const std::vector<LinearLayer>& set : layer_index.others) {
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
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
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
    const QuantizedLayer& first = set.layers[0].target;
    VllmShard product{.layer = first, .columns = first.columns, .method = dialect.method};
    for (const Plan::Layer& layer : set.layers) product.rows.push_back(layer.target.rows);
    if (is_expert(first.module) || !misfits_vllm(product)) continue;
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

[[noreturn]] void refuse(const RuntimeView& view, const Limit& limit) {
  const RuntimeId other = limit.runtime == kVllm ? kTransformers : kVllm;
  const bool other_loads = outcome_of(limits_of(view, other)) == LoadOutcome::kLoads;
  throw InputError("{} To write this output anyway, pass {}.", limit.message,
                   other_loads ? fmt::format("--runtime {}, which loads it", runtime_names()[other])
                               : "--runtime none");
}

}  // namespace

void keep_dense_for_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index,
                             const Dialect& dialect, Log& log) {
  const RuntimeTarget target(plan.runtime, source.architecture);
  const auto asked = static_cast<double>(plan.quantized_weights());
  for (const RuntimeId runtime : target.runtimes()) {
    const bool is_required = runtime == target.required;
    std::optional<LayerNames> names =
        must_stay_dense(plan, source, layer_index, dialect, runtime, is_required);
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

void guard_against_misreading(Plan& plan, const Source& source, const LayerIndex& layer_index,
                              Log& log) {
  const RuntimeView view = view_of(plan, source, layer_index);
  for (const RuntimeId runtime : kRuntimes) {
    std::vector<Limit> limits = limits_of(view, runtime);
    const auto misread = std::ranges::find(limits, LoadOutcome::kMisreads, &Limit::outcome);
    if (misread != limits.end() && view.is_compressed_tensors() &&
        plan.runtime != RuntimeChoice::kNone) {
      plan.config =
          with_quantization(plan.config, with_guard(quantization_section(plan.config), runtime));
      misread->message += fmt::format(" The output's config makes {} stop with an error instead.",
                                      name_of(runtime));
      limits = {*misread};
    }
    // A runtime that the user did not ask for appears only in the summary.
    const RuntimeTarget target(plan.runtime, source.architecture);
    if (!target.required || runtime == target.required || runtime == target.wanted)
      warn_once_each(limits, log);
  }
}

void require_runtime(Plan& plan, const Source& source, const LayerIndex& layer_index, Log& log) {
  const RuntimeView view = view_of(plan, source, layer_index);
  const RuntimeTarget target(plan.runtime, source.architecture);
  const bool is_default = plan.runtime == RuntimeChoice::kAuto;
  for (const RuntimeId runtime : target.runtimes()) {
    // AWQ's and GPTQ's layouts are asked for by name, often for other loaders, and have no guard.
    const bool needs_load =
        runtime == target.required && (view.is_compressed_tensors() || !is_default);
    const bool lacks_guard = !view.is_compressed_tensors() && !view.method.empty();
    if (!needs_load && !lacks_guard) continue;
    const std::vector<Limit> limits = limits_of(view, runtime);
    const Limit* worst = worst_of(limits);
    if (worst == nullptr || (worst->topic == Limit::kSource && is_default)) continue;
    if (worst->outcome == LoadOutcome::kMisreads ||
        (worst->outcome == LoadOutcome::kRefuses && needs_load)) {
      refuse(view, *worst);
    }
  }
  guard_against_misreading(plan, source, layer_index, log);
}

void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log) {
  const VllmTarget target{find_gpu_model(gpu)};
  Log silent;
  const LayerIndex layer_index = index_layers(source, silent);
  const VllmVerdict verdict = judge_for_vllm(view_of(plan, source, layer_index), target);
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

bool dequantizes_on_load(const Plan& plan, const Source& source) {
  if (plan.sets.empty() || plan.attention || plan.runtime == RuntimeChoice::kVllm ||
      plan.runtime == RuntimeChoice::kNone) {
    return false;
  }
  const Encoding& encoding = plan.sets[0].encoding();
  const std::string_view storage = storage_kind(encoding, compressed_tensors_dialect().method);
  const Architecture& architecture = source.architecture;
  const auto differs = [&](const Plan::Set& set) {
    return set.encoding() != encoding || set.layers[0].target.is_embedding();
  };
  if (std::ranges::any_of(plan.sets, differs) || !architecture.can_dequantize(storage))
    return false;
  const auto is_cured = [&](const Plan::Set& set) {
    const std::string& module = set.layers[0].target.module;
    const std::optional<LayerFacts> facts =
        is_expert(module) ? std::nullopt : architecture.layer(module);
    return facts && layer_outcome(module, *facts, kTransformers, storage, true) <
                        layer_outcome(module, *facts, kTransformers, storage, false);
  };
  return bypasses_decoding_hook(source) ||
         architecture.failures().outcome(kTransformers, storage) != LoadOutcome::kLoads ||
         std::ranges::any_of(plan.sets, is_cured);
}

std::vector<RuntimeSupport> runtime_support(const Plan& plan, const Source& source) {
  Log silent;
  const LayerIndex layer_index = index_layers(source, silent);
  return runtime_support(view_of(plan, source, layer_index));
}

std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source) {
  Log silent;
  const LayerIndex layer_index = index_layers(source, silent);
  return tensor_parallel_sizes(view_of(plan, source, layer_index));
}

}  // namespace burnish
