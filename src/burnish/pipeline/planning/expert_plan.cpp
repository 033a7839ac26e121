#include "pipeline/planning/expert_plan.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "quant/configs/sparsity_config.h"

namespace burnish {
namespace {

// In their order. Where the choice is by groups, each loses as many.
std::vector<int32_t> choose(const ExpertPruning& pruning, const ExpertsSpec& spec,
                            std::vector<double> saliencies) {
  const RoutingRule& rule = spec.rule;
  const int64_t size = std::ssize(spec.experts) / rule.groups;
  const auto dropped =
      static_cast<int64_t>(pruning.share * static_cast<double>(spec.experts.size()) + 1e-9) /
      rule.groups;
  if (dropped == 0) {
    throw InputError(
        "{} would change nothing: that is less than one expert of each {}. Raise `sparsity`.",
        pruning.place, size);
  }
  if ((size - dropped) * rule.chosen_groups < rule.chosen || size - dropped < rule.judges) {
    throw InputError(
        "{} would leave {} within a token's reach, and each needs {}. Lower `sparsity`.",
        pruning.place, count_of((size - dropped) * rule.chosen_groups, "expert"),
        std::max(rule.chosen, rule.judges * rule.chosen_groups));
  }
  saliencies.resize(spec.experts.size());
  std::vector<int32_t> kept;
  for (int64_t group = 0; group < rule.groups; ++group) {
    std::vector<int32_t> members = indices_in({Interval{group, group + 1}.times(size)});
    std::stable_sort(members.begin(), members.end(),
                     [&](int32_t a, int32_t b) { return saliencies[a] > saliencies[b]; });
    kept.insert(kept.end(), members.begin(), members.end() - dropped);
  }
  std::sort(kept.begin(), kept.end());
  return kept;
}

void check(const ExpertPruning& pruning, const Source& source, const ExpertsSpec& spec) {
  if (source.model->parameters().stored(spec.router.name).layer)
    throw InputError("{}: {} is quantized. Run `burnish convert --to dense` first.", pruning.place,
                     spec.router.name);
  for (const Selector& selector : pruning.ignore) {
    if (!selector.matches(spec.name, "")) continue;
    throw InputError(
        "{} ignores {}, but a config has one number of experts for all its blocks. Empty `ignore`.",
        pruning.place, spec.name);
  }
}

// Of the tensors that start with `prefix`: an expert's own, or those that list all the experts.
void keep_experts(std::map<std::string, TensorInfo>& tensors, const std::string& prefix,
                  const std::vector<int32_t>& kept, Plan& plan) {
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix);) {
    const TensorInfo tensor = tensors.extract(next++).mapped();
    const std::string rest = tensor.name.substr(prefix.size());
    const size_t digits = rest.find_first_not_of("0123456789");
    if (digits == 0) {
      plan.copied.push_back({tensor, tensor.name, kept});
      continue;
    }
    const auto place = std::find(kept.begin(), kept.end(), std::strtol(rest.c_str(), nullptr, 10));
    if (place == kept.end()) continue;
    plan.copied.push_back({tensor, fmt::format("{}{}{}", prefix, place - kept.begin(),
                                               rest.substr(std::min(digits, rest.size())))});
  }
}

Json with_count(const Json& config, const std::string& key, int64_t count) {
  if (config.contains("text_config"))
    return config.with("text_config", with_count(config["text_config"], key, count));
  return config.with(key, count);
}

Json without_mtp_layers(Json config) {
  if (config.contains("text_config"))
    config = config.with("text_config", without_mtp_layers(config["text_config"]));
  for (const char* key : {"num_nextn_predict_layers", "mtp_num_hidden_layers"}) {
    if (config.contains(key)) config = config.with(key, int64_t{0});
  }
  return config;
}

}  // namespace

Plan plan_expert_pruning(const ExpertPruning& pruning, const Source& source,
                         const Saliencies* saliencies, Log& log) {
  check_source(source, log);
  const DecoderSpec& spec = source.model->spec();
  if (!source.weights->quantized().empty() &&
      (quantization_section(source.checkpoint().config()).is_empty() ||
       source.checkpoint().is_rearranged())) {
    throw InputError(
        "{} keeps the codes, but the source describes them outside its {}, or stores them in a "
        "layout that is only read. Run `burnish convert "
        "--to compressed-tensors` first.",
        pruning.place, kConfigFile);
  }
  const Parameters& parameters = source.model->parameters();
  std::map<std::string, TensorInfo> tensors;
  for (const TensorInfo& tensor : source.checkpoint().tensors())
    tensors.emplace(tensor.name, tensor);
  Plan plan{.expert_pruning = pruning, .joins_experts = source.weights->has_joined_experts()};
  Json::Members report;
  for (const BlockSpec& block : spec.blocks) {
    if (!block.experts) continue;
    const ExpertsSpec& experts = *block.experts;
    check(pruning, source, experts);
    const std::vector<double> own =
        saliencies != nullptr ? saliencies->at(experts.name) : std::vector<double>();
    const std::vector<int32_t> kept = choose(pruning, experts, own);
    for (const std::string& module : {experts.name, experts.router.name})
      keep_experts(tensors, parameters.stored_name(module) + ".", kept, plan);
    plan.config = with_count(without_sparsity(source.checkpoint().config()), spec.expert_count_key,
                             std::ssize(kept));
    report.emplace_back(experts.name, Json::object({{"saliency", Json::array_of(own)},
                                                    {"kept", Json::array_of(kept)}}));
    if (report.size() == 1)
      log.note("{} keeps {} of the {} experts in each block.", pruning.place, kept.size(),
               experts.experts.size());
  }
  if (report.empty())
    throw InputError("{} would change nothing: this \"{}\" model has no experts.", pruning.place,
                     source.model_type());

  // Their experts were not measured, and could not keep their number.
  std::vector<std::string> drafts;
  const std::string past = parameters.stored_name(spec.block_name());
  const auto is_mtp = [&](const std::string& name) {
    return name.starts_with(past) || name.starts_with("mtp.");
  };
  for (const auto& [name, tensor] : tensors)
    is_mtp(name) ? drafts.push_back(name) : plan.copied.push_back({tensor, name});
  if (!drafts.empty()) {
    log.warn("{} leaves out the draft model: {}.", pruning.place, list_of(drafts, 2));
    plan.config = without_mtp_layers(plan.config);
  }
  for (const auto& [tensor, name, rows] : plan.copied) {
    TensorInfo& written =
        plan.dense_output.emplace_back(TensorInfo{name, tensor.dtype, tensor.shape});
    if (!rows.empty()) written.shape[0] = std::ssize(rows);
  }
  plan.report = Json::object(report);
  return plan;
}

}  // namespace burnish
