#include "pipeline/planning/runtime_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "runtimes/vllm.h"

namespace burnish {
namespace {

// The largest fractions of the weights that may stay dense for the required runtime and for another
// runtime. Above the first the job is refused, and above the second that runtime is given up.
constexpr double kMostDenseForRequired = 0.5;
constexpr double kMostDenseForWanted = 0.1;
// Below this fraction, dense layers get a note and not a warning.
constexpr double kSlightShare = 0.05;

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

PlannedLayers planned_layers(const Plan& plan, const Source& source, const LayerIndex& layer_index,
                             const Dialect& dialect) {
  PlannedLayers planned{source,
                        layer_index,
                        dialect.method,
                        static_cast<double>(plan.quantized_weights()),
                        plan.attention.has_value(),
                        plan.experts.quantized};
  for (const Plan::Set& set : plan.sets) {
    std::vector<QuantizedLayer>& layers = planned.sets.emplace_back();
    for (const Plan::Layer& layer : set.layers) layers.push_back(layer.target);
  }
  return planned;
}

bool has_head_or_embedding(const LayerNames& names, const LayerIndex& layer_index) {
  return std::ranges::any_of(layer_index.others, [&](const std::vector<LinearLayer>& set) {
    return (set[0].role == Role::kHead || set[0].role == Role::kEmbedding) &&
           names.contains(set[0].stored_name);
  });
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
  const InferenceRuntimes all = all_runtimes();
  const auto other = std::ranges::find_if(all, [&](const InferenceRuntime* runtime) {
    return worst_of(runtime->limits(view)).outcome == LoadOutcome::kLoads;
  });
  throw InputError("{} To write this output anyway, pass --runtime {}.", limit.message,
                   other != all.end() ? (*other)->key + ", which loads it" : "none");
}

}  // namespace

void keep_dense_for_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index,
                             const Dialect& dialect, Log& log) {
  const InferenceRuntimes targets = plan.runtime.targets(source.architecture);
  const auto asked = static_cast<double>(plan.quantized_weights());
  for (const InferenceRuntime* runtime : targets) {
    const bool is_required = runtime == targets[0];
    const PlannedLayers planned = planned_layers(plan, source, layer_index, dialect);
    const LayerNames names = runtime->must_stay_dense(planned);
    // A head or an embedding is quantized only if a recipe asks for it.
    if (names.empty() || (!is_required && has_head_or_embedding(names, layer_index))) continue;
    const double share = planned.weights_in(names) / asked;
    if (share > (is_required ? kMostDenseForRequired : kMostDenseForWanted)) continue;
    const auto stays = [&](const auto& layer) { return names.contains(layer.target.module); };
    for (Plan::Set& set : plan.sets) std::erase_if(set.layers, stays);
    std::erase_if(plan.sets, [](const Plan::Set& set) { return set.layers.empty(); });
    log.add(share < kSlightShare ? LogLevel::kNote : LogLevel::kWarning,
            fmt::format("{} cannot load {} in this scheme, so {} dense: {}. That is {:.1f}% of the "
                        "weights to quantize. `--runtime {}` quantizes {} too.",
                        runtime->name, count_of(std::ssize(names), "layer"),
                        names.size() > 1 ? "they stay" : "it stays",
                        list_of({names.begin(), names.end()}, 2), 100 * share,
                        is_required ? "none" : targets[0]->key, names.size() > 1 ? "them" : "it"));
  }
}

void adapt_config_to_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index) {
  const PlannedLayers planned =
      planned_layers(plan, source, layer_index, kCompressedTensorsDialect);
  for (const InferenceRuntime* runtime : plan.runtime.targets(source.architecture))
    runtime->adapt_config(planned, plan.config);
}

void guard_against_misreading(Plan& plan, const Source& source, const LayerIndex& layer_index,
                              Log& log) {
  const RuntimeView view = view_of(plan, source, layer_index);
  const InferenceRuntimes targets = plan.runtime.targets(source.architecture);
  for (const InferenceRuntime* runtime : all_runtimes()) {
    std::vector<Limit> limits = runtime->limits(view);
    const auto misread = std::ranges::find(limits, LoadOutcome::kMisreads, &Limit::outcome);
    if (misread != limits.end() && view.is_compressed_tensors() && !targets.empty() &&
        runtime->add_load_guard(plan.config)) {
      misread->message +=
          fmt::format(" The output's config makes {} stop with an error instead.", runtime->name);
      limits = {*misread};
    }
    // A runtime that the user did not ask for appears only in the summary.
    if (targets.empty() || std::ranges::count(targets, runtime) > 0) warn_once_each(limits, log);
  }
}

void require_runtime(Plan& plan, const Source& source, const LayerIndex& layer_index, Log& log) {
  const RuntimeView view = view_of(plan, source, layer_index);
  const InferenceRuntimes targets = plan.runtime.targets(source.architecture);
  const bool is_default = plan.runtime.is_default;
  for (const InferenceRuntime* runtime : targets) {
    // AWQ's and GPTQ's layouts are asked for by name, often for other loaders, and have no guard.
    const bool needs_load = runtime == targets[0] && (view.is_compressed_tensors() || !is_default);
    const bool lacks_guard = !view.is_compressed_tensors() && !view.method.empty();
    if (!needs_load && !lacks_guard) continue;
    const Limit worst = worst_of(runtime->limits(view));
    if (worst.topic == Limit::kSource && is_default) continue;
    if (worst.outcome == LoadOutcome::kMisreads ||
        (worst.outcome == LoadOutcome::kRefuses && needs_load))
      refuse(view, worst);
  }
  guard_against_misreading(plan, source, layer_index, log);
}

void require_gpu_support(const Plan& plan, const Source& source, const std::string& gpu, Log& log) {
  const VllmTarget target{find_gpu_model(gpu)};
  Log silent;
  const auto [counts, limits] =
      judge_for_vllm(view_of(plan, source, index_layers(source, silent)), target);
  const std::string release = vllm_runtime().release();
  const Limit worst = worst_of(limits);
  if (worst.outcome >= LoadOutcome::kMisreads) {
    throw InputError("The output would not run on {}, by the table for vLLM {}. {}",
                     target.gpu->description(), release, worst.message);
  }
  warn_once_each(limits, log);
  const auto kernels = keys_of(counts);
  if (!kernels.empty() && worst.outcome == LoadOutcome::kLoads)
    log.note("On {}, vLLM {} runs this with {}.", target.gpu->name, release, list_of(kernels));
}

std::vector<RuntimeSupport> runtime_support(const Plan& plan, const Source& source) {
  Log silent;
  return runtime_support(view_of(plan, source, index_layers(source, silent)));
}

std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source) {
  Log silent;
  return tensor_parallel_sizes(view_of(plan, source, index_layers(source, silent)));
}

}  // namespace burnish
