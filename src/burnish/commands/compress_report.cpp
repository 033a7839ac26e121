#include "commands/compress_report.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "commands/result_json.h"

namespace burnish {
namespace {

void add_once(std::vector<std::string>& names, std::string_view name) {
  if (std::count(names.begin(), names.end(), name) == 0) names.emplace_back(name);
}

std::string schemes_of(const Recipe& recipe) {
  std::vector<std::string> names;
  for (const Quantization& quantization : recipe.quantizations) {
    for (const Quantization::Group& group : quantization.groups) add_once(names, group.name);
    if (quantization.attention) add_once(names, "KV cache");
    if (recipe.from_flags) break;
  }
  return names.empty() ? "dense" : list_of(names);
}

std::string steps_of(const Recipe& recipe, const std::vector<Plan>& plans) {
  std::vector<std::string> steps;
  for (const Plan& plan : plans) {
    if (plan.pruning) steps.emplace_back(plan.pruning->pruner->name);
    if (plan.expert_pruning) steps.emplace_back("reap");
    if (plan.training) steps.emplace_back("training");
    for (const Plan::Edit& edit : plan.edits) {
      const auto* smooth = std::get_if<Plan::Smooth>(&edit);
      if (smooth != nullptr && smooth->smoother == &equalizer()) continue;  // Part of its method.
      steps.emplace_back(smooth != nullptr ? smooth->smoother->name
                                           : std::get<Plan::Rotate>(edit).name);
    }
    if (recipe.from_flags && !steps.empty() && steps.back() == awq_smoother().name)
      break;  // As --method names it.
    for (const Plan::Set& set : plan.sets) add_once(steps, set.method->algorithm->name);
  }
  if (steps.empty()) return plans.empty() ? "storage" : "rtn";
  return fmt::format("{}", fmt::join(steps, " + "));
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

// Puts what prunes each module before its other methods.
void describe_pruning(const Pipeline& pipeline, CompressResult& result) {
  std::map<std::string, std::string> methods;
  std::map<std::string, double> shares;
  std::map<std::string, double> sizes;
  for (const Plan& plan : pipeline.plans()) {
    for (size_t i = 0; plan.pruning && i < plan.pruning->layers.size(); ++i) {
      const Plan::PrunedLayer& layer = plan.pruning->layers[i];
      std::string& method = methods[layer.name];
      method += fmt::format("{}{} to {}", method.empty() ? "" : " + ", plan.pruning->pruner->name,
                            layer.sparsity.description());
      shares[layer.name] = std::max(shares[layer.name], layer.sparsity.share);
      sizes[layer.name] = static_cast<double>(layer.source.rows() * layer.source.columns());
    }
  }
  for (ModulePlan& module : result.modules) {
    if (methods.contains(module.name))
      module.method = methods[module.name] + (module.method.empty() ? "" : " + " + module.method);
  }
  double total = 0;
  for (const auto& entry : sizes) total += entry.second;
  for (const auto& [name, size] : sizes) result.sparsity += shares[name] * size / total;
  result.pruned_layers = std::ssize(pipeline.pruned_after(pipeline.size()));
}

std::string describe(const Method& method) {
  const Observer& observer = method.weights;
  const char* search =
      observer.weighs_columns ? ", ranges searched by importance" : ", ranges searched";
  return std::string(method.algorithm->name) + (observer.search ? search : "");
}

void describe_modules(const Recipe& recipe, const Plan& plan, const Source& source,
                      CompressResult& result) {
  count_encodings(plan, result);
  for (const Plan::Set& set : plan.sets) {
    const Scheme& scheme = set.encoding().weights;
    // With a mix, it is that of the first scheme.
    const auto& groups = recipe.quantizations[0].groups;
    if (scheme.strategy == Strategy::kGroup && !groups.empty() && groups[0].treatment &&
        scheme.grid == groups[0].treatment->encoding.weights.grid) {
      result.group_size = scheme.group_size;
    }
    for (const Plan::Layer& layer : set.layers)
      result.modules.push_back({layer.name, set.encoding().description(), describe(*set.method)});
  }
  if (plan.attention) {
    const std::string encoding = plan.attention->description();
    for (const BlockSpec& block : source.model->spec().blocks) {
      if (!block.attention) continue;
      ++result.encodings[encoding];
      result.modules.push_back({block.attention->name(), encoding, "rtn"});
    }
  }
  for (const std::string& name : plan.dense_modules) result.modules.push_back({name, "dense", ""});
}

// Of the `output` tensors that are copies of those layers' own.
int64_t quantized_bytes(const std::vector<const StoredWeight*>& layers,
                        const std::vector<TensorInfo>& output) {
  std::set<std::string> names;
  for (const StoredWeight* weight : layers) {
    for (const TensorInfo& part : weight->layer->tensors()) names.insert(part.name);
  }
  int64_t bytes = 0;
  for (const TensorInfo& tensor : output) bytes += names.contains(tensor.name) ? tensor.bytes() : 0;
  return bytes;
}

// Each layer's is known to the rank that wrote it.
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

CompressResult describe_plans(const Recipe& recipe, const Pipeline& pipeline,
                              const Source& source) {
  const std::vector<Plan>& plans = pipeline.plans();
  std::vector<TensorInfo> output = source.checkpoint().tensors();
  CompressResult result{.scheme = schemes_of(recipe),
                        .method = steps_of(recipe, plans),
                        .group_size = -1,
                        .input_bytes = source.checkpoint().file_bytes()};
  const std::vector<const StoredWeight*>& quantized = source.weights->quantized();
  const bool copies = std::all_of(plans.begin(), plans.end(),
                                  [](const Plan& plan) { return plan.expert_pruning.has_value(); });
  if (copies && !quantized.empty()) result.scheme = quantized[0]->layer->scheme().description();
  if (plans.empty()) {
    for (const auto& [name, weight] : source.weights->all())
      result.dense_bytes += weight.layer ? 0 : weight.bytes();
  } else {
    output = plans.back().output();
    result.dense_bytes =
        bytes_of(plans.back().dense_output) - (copies ? quantized_bytes(quantized, output) : 0);
    describe_modules(recipe, plans.back(), source, result);
    describe_pruning(pipeline, result);
  }
  result.tensor_parallel_sizes = pipeline.tensor_parallel_sizes();
  result.output_bytes = CheckpointWriter::file_bytes(output);
  for (const Plan& plan : plans)
    result.selectors.insert(result.selectors.end(), plan.selectors.begin(), plan.selectors.end());
  for (const SelectorMatch& match : pipeline.storage_selectors()) result.selectors.push_back(match);
  for (const SparseStorage& storage : recipe.storage) result.sparse_format = storage.format();
  return result;
}

void describe_storage(const Plan& plan, const Source& source, CompressResult& result) {
  result.sparse_layers += std::ssize(plan.sparse_modules);
  result.sparsity = plan.global_sparsity;
  if (!plan.sets.empty()) return count_encodings(plan, result);
  double quantized = 0;
  for (const StoredWeight* weight : source.weights->quantized())
    quantized += static_cast<double>(element_count(weight->shape));
  for (const auto& [tensor, starts] : plan.sparse) {
    ++result.encodings[std::string(tensor.format->name)];
    if (!source.weights->find(tensor.dense.name)->layer) {
      result.dense_bytes -= tensor.dense.bytes();
    } else if (result.quantized_layers > 0) {
      result.bits_per_weight +=
          8 * static_cast<double>(bytes_of(tensor.layout()) - tensor.dense.bytes()) / quantized;
    }
  }
}

Json save_progress(const CompressResult& result) {
  return Json::object(
      {{"encodings", Json::object({result.encodings.begin(), result.encodings.end()})},
       {"dense_bytes", result.dense_bytes},
       {"quantized_layers", result.quantized_layers},
       {"sparse_layers", result.sparse_layers},
       {"bits_per_weight", result.bits_per_weight},
       {"sparsity", result.sparsity},
       {"training_loss", json_of(result.training_loss)}});
}

void restore_progress(const Json& saved, CompressResult& result) {
  result.encodings.clear();
  for (const auto& [name, count] : saved["encodings"].members())
    result.encodings[name] = count.integer(0, INT64_MAX);
  result.dense_bytes = saved["dense_bytes"].integer(INT64_MIN, INT64_MAX);
  result.quantized_layers = saved["quantized_layers"].integer(0, INT64_MAX);
  result.sparse_layers = saved["sparse_layers"].integer(0, INT64_MAX);
  result.bits_per_weight = saved["bits_per_weight"].number();
  result.sparsity = saved["sparsity"].number();
  if (const Json loss = saved["training_loss"]; !loss.is_null())
    result.training_loss = loss.number();
}

void describe_findings(Ranks& ranks, const JobState& state, CompressResult& result) {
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
