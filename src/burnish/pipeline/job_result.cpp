#include "pipeline/job_result.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "model/sublayers/attention.h"

namespace burnish {
namespace {

void add_once(std::vector<std::string>& names, std::string_view name) {
  if (std::ranges::count(names, name) == 0) names.emplace_back(name);
}

// The algorithm `refine` after the pruner `refine` is named once.
std::string methods_of(std::span<const StepSummary> steps) {
  std::vector<std::string> names;
  for (const StepSummary& step : steps) {
    names.insert(names.end(), step.methods.begin(), step.methods.end());
    for (const std::string& name : step.algorithms) add_once(names, name);
  }
  if (names.empty()) return steps[0].output == nullptr ? "storage" : "rtn";
  return fmt::format("{}", fmt::join(names, " + "));
}

// Puts each module's pruner before its other methods.
void describe_pruning(std::span<const StepSummary> steps, CompressResult& result) {
  std::set<std::string> pruned;
  std::map<std::string, std::string> methods;
  std::map<std::string, double> shares;
  std::map<std::string, double> sizes;
  for (const StepSummary& step : steps) {
    for (const auto& [name, sparsity, pruner, weights] : step.pruned) {
      pruned.insert(name);
      if (pruner.empty()) continue;
      std::string& method = methods[name];
      method +=
          fmt::format("{}{} to {}", method.empty() ? "" : " + ", pruner, sparsity.description());
      shares[name] = std::max(shares[name], sparsity.share);
      sizes[name] = static_cast<double>(weights);
    }
  }
  for (ModulePlan& module : result.modules) {
    if (methods.contains(module.name))
      module.method = methods[module.name] + (module.method.empty() ? "" : " + " + module.method);
  }
  const double total = sum_over(sizes, [](const auto& entry) { return entry.second; });
  for (const auto& [name, size] : sizes) result.sparsity += shares[name] * size / total;
  result.pruned_layers = std::ssize(pruned);
}

std::string describe(const Method& method) {
  const Observer& observer = method.weights;
  const char* search =
      observer.weighs_columns ? ", ranges searched by importance" : ", ranges searched";
  return std::string(method.name()) + (observer.search ? search : "");
}

void describe_modules(const Plan& plan, const Source& source, CompressResult& result) {
  count_encodings(plan, result);
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers)
      result.modules.push_back(
          {layer.name, set.encoding().description(), set.method ? describe(*set.method) : "kept"});
  }
  if (plan.attention) {
    const std::string encoding = plan.attention->description();
    for (const BlockSpec& block : source.model->spec().blocks) {
      if (!block.find<AttentionSpec>()) continue;
      ++result.encodings[encoding];
      result.modules.push_back({block.find<AttentionSpec>()->name(), encoding, "rtn"});
    }
  }
  for (const std::string& name : plan.dense_modules) result.modules.push_back({name, "dense", ""});
}

// The bytes of the `output` tensors that are copies of the quantized `layers`.
int64_t quantized_bytes(const std::vector<const StoredWeight*>& layers,
                        const std::vector<TensorInfo>& output) {
  std::set<std::string> names;
  for (const StoredWeight* weight : layers) {
    for (const TensorInfo& part : weight->layer->tensors()) names.insert(part.name);
  }
  return sum_over(output,
                  [&](const auto& one) { return names.contains(one.name) ? one.bytes() : 0; });
}

// A layer's error is known only to the rank that wrote the layer.
std::vector<Difference> errors_of(Ranks& ranks, const Figures& own,
                                  const std::vector<ModulePlan>& modules) {
  std::vector<Difference> errors(modules.size());
  for (size_t i = 0; i < modules.size(); ++i) {
    if (const auto found = own.find(modules[i].name);
        found != own.end() && found->second.size() == 2)
      errors[i] = {found->second[0], found->second[1], 0, 1};
  }
  return ranks.totals(errors);
}

}  // namespace

void describe_schemes(const Recipe& recipe, const Plan& plan, StepSummary& summary) {
  for (const Quantization& quantization : recipe.quantizations) {
    for (const Quantization::Group& group : quantization.groups)
      add_once(summary.schemes, group.name);
    if (quantization.attention) add_once(summary.schemes, "KV cache");
    if (recipe.from_flags) break;
  }
  // `--method awq` names the smoothing and the rounding together.
  const bool is_awq = recipe.from_flags && !recipe.edits.empty();
  for (const Plan::Set& set : plan.sets) {
    if (!set.method) continue;
    if (!is_awq) add_once(summary.algorithms, set.method->name());
    // In a mix of schemes, the group size is the first scheme's.
    const Scheme& scheme = set.encoding().weights;
    const auto& groups = recipe.quantizations[0].groups;
    if (scheme.strategy == Strategy::kGroup && !groups.empty() && groups[0].settings &&
        scheme.grid == groups[0].settings->encoding.weights.grid) {
      summary.group_size = scheme.group_size;
    }
  }
}

CompressResult describe_steps(std::span<const StepSummary> steps, const Source& source) {
  CompressResult result{.scheme = "dense",
                        .method = methods_of(steps),
                        .group_size = -1,
                        .input_bytes = source.checkpoint().file_bytes()};
  const StepSummary* last = nullptr;
  bool only_copies = true;
  for (const StepSummary& step : steps) {
    result.selectors.insert(result.selectors.end(), step.selectors.begin(), step.selectors.end());
    if (step.output == nullptr) continue;
    last = &step;
    only_copies = only_copies && step.drops_experts;
  }
  const std::vector<const StoredWeight*>& quantized = source.weights->quantized();
  if (only_copies && !quantized.empty())
    result.scheme = quantized[0]->layer->scheme().description();
  const std::vector<TensorInfo> output =
      last != nullptr ? last->output->output() : source.checkpoint().tensors();
  result.output_bytes = CheckpointWriter::file_bytes(output);
  if (last == nullptr) {
    for (const auto& [name, weight] : source.weights->all())
      result.dense_bytes += weight.layer ? 0 : weight.bytes();
    return result;
  }
  if (!last->schemes.empty()) result.scheme = list_of(last->schemes);
  result.group_size = last->group_size;
  result.dense_bytes =
      bytes_of(last->output->dense_output) - (only_copies ? quantized_bytes(quantized, output) : 0);
  describe_modules(*last->output, source, result);
  describe_pruning(steps, result);
  return result;
}

void count_encodings(const Plan& plan, CompressResult& result) {
  result.encodings.clear();
  result.quantized_layers = 0;
  for (const Plan::Set& set : plan.sets) {
    result.quantized_layers += std::ssize(set.layers);
    result.encodings[set.encoding().description()] += std::ssize(set.layers);
  }
  if (const int64_t weights = plan.quantized_weights(); weights > 0) {
    result.bits_per_weight =
        8 * static_cast<double>(bytes_of(plan.quantized_output)) / static_cast<double>(weights);
  }
}

Json::Members JobResult::save() const {
  const Json result = Json::object(
      {{"encodings", Json::object({summary.encodings.begin(), summary.encodings.end()})},
       {"dense_bytes", summary.dense_bytes},
       {"quantized_layers", summary.quantized_layers},
       {"sparse_layers", summary.sparse_layers},
       {"bits_per_weight", summary.bits_per_weight},
       {"sparsity", summary.sparsity},
       {"training_loss", summary.training_loss ? Json(*summary.training_loss) : Json()}});
  return {{"result", result}, {"side_reports", reports}};
}

void JobResult::restore(const Json& saved) {
  reports = saved["side_reports"];
  const Json result = saved["result"];
  summary.encodings.clear();
  for (const auto& [name, count] : result["encodings"].members())
    summary.encodings[name] = count.integer(0, INT64_MAX);
  summary.dense_bytes = result["dense_bytes"].integer(INT64_MIN, INT64_MAX);
  summary.quantized_layers = result["quantized_layers"].integer(0, INT64_MAX);
  summary.sparse_layers = result["sparse_layers"].integer(0, INT64_MAX);
  summary.bits_per_weight = result["bits_per_weight"].number();
  summary.sparsity = result["sparsity"].number();
  if (const Json loss = result["training_loss"]; !loss.is_null())
    summary.training_loss = loss.number();
}

void add_measurements(Ranks& ranks, const JobState& state, CompressResult& result) {
  const std::vector<Difference> rounding = errors_of(ranks, state.rounding_errors, result.modules);
  const std::vector<Difference> pruning = errors_of(ranks, state.pruning_errors, result.modules);
  Difference total;
  for (size_t i = 0; i < result.modules.size(); ++i) {
    total += rounding[i];
    if (rounding[i].count > 0) result.modules[i].weight_error = rounding[i].relative();
    if (pruning[i].count > 0) result.modules[i].pruning_error = pruning[i].relative();
  }
  result.weight_error = total.relative();
  for (const auto& [name, counts] : state.expert_tokens)
    result.expert_tokens[name] = {counts.begin(), counts.end()};
}

}  // namespace burnish
