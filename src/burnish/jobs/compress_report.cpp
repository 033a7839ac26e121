#include "jobs/compress_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "jobs/output.h"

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

std::string steps_of(const Recipe& recipe, const Plan& plan) {
  std::vector<std::string> steps;
  for (const Plan::Edit& edit : plan.edits) {
    const auto* smooth = std::get_if<Plan::Smooth>(&edit);
    steps.emplace_back(smooth != nullptr ? smooth->smoother->name
                                         : std::get<Plan::Rotate>(edit).name);
  }
  if (recipe.from_flags && steps == std::vector<std::string>{"awq"})
    return "awq";  // As --method names it.
  for (const Plan::Set& set : plan.sets) add_once(steps, set.method->algorithm->name);
  if (steps.empty()) return "rtn";
  return fmt::format("{}", fmt::join(steps, " + "));
}

std::string describe(const Method& method) {
  const Observer& observer = method.weights;
  const char* search =
      observer.weighs_columns ? ", ranges searched by importance" : ", ranges searched";
  return std::string(method.algorithm->name) + (observer.search ? search : "");
}

}  // namespace

CompressResult describe_plan(const Recipe& recipe, const Plan& plan, const Source& source) {
  CompressResult result{.scheme = schemes_of(recipe),
                        .method = steps_of(recipe, plan),
                        .group_size = -1,
                        .input_bytes = source.checkpoint().file_bytes(),
                        .output_bytes = CheckpointWriter::file_bytes(plan.output()),
                        .dense_bytes = bytes_of(plan.dense_output),
                        .selectors = plan.selectors};
  int64_t weights = 0;
  for (const Plan::Set& set : plan.sets) {
    const Scheme& scheme = set.encoding().weights;
    // With a mix, it is that of the first scheme.
    const auto& groups = recipe.quantizations[0].groups;
    if (scheme.strategy == Strategy::kGroup && !groups.empty() && groups[0].treatment &&
        scheme.grid == groups[0].treatment->encoding.weights.grid) {
      result.group_size = scheme.group_size;
    }
    const std::string encoding = set.encoding().description();
    for (const Plan::Layer& layer : set.layers) {
      weights += layer.target.rows * layer.target.columns;
      ++result.quantized_layers;
      ++result.encodings[encoding];
      result.modules.push_back({layer.name, encoding, describe(*set.method)});
    }
  }
  if (plan.attention) {
    const std::string encoding = plan.attention->description();
    for (const BlockSpec& block : source.model->spec().blocks) {
      ++result.encodings[encoding];
      result.modules.push_back({block.attention.name(), encoding, "rtn"});
    }
  }
  for (const std::string& name : plan.dense_modules) result.modules.push_back({name, "dense", ""});
  if (weights > 0) {
    result.bits_per_weight =
        8 * static_cast<double>(bytes_of(plan.quantized_output)) / static_cast<double>(weights);
  }
  return result;
}

}  // namespace burnish
