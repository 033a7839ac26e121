// REAP (arXiv 2510.13999): copies a model without its least salient experts, and renumbers the
// rest.

#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "base/text.h"
#include "model/cost.h"
#include "model/sublayers/experts.h"
#include "pipeline/calibration/block_pass.h"
#include "pipeline/steps/step.h"
#include "quant/configs/sparsity_config.h"

namespace burnish {
namespace {

// For each mixture-of-experts module, by name, the saliency of each expert.
using Saliencies = std::map<std::string, std::vector<double>>;

struct ExpertPlan : Plan {
  Json report;  // The saliencies and the kept experts of each block.
};

// Returns the kept experts in ascending order. With grouped routing, each group loses equally many.
std::vector<int32_t> experts_to_keep(const ExpertPruning& pruning, const ExpertsSpec& spec,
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
  if ((size - dropped) * rule.top_groups < rule.top_k || size - dropped < rule.group_top_k) {
    throw InputError(
        "{} would leave {} for a token to choose from, and each token needs {}. Lower `sparsity`.",
        pruning.place, count_of((size - dropped) * rule.top_groups, "expert"),
        std::max(rule.top_k, rule.group_top_k * rule.top_groups));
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

void check_experts(const ExpertPruning& pruning, const Source& source, const ExpertsSpec& spec) {
  if (spec.hash_table)
    throw InputError("{} cannot drop any of {}, because `{}` assigns tokens to them by their ids.",
                     pruning.place, spec.name, spec.hash_table->name);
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

// Moves the tensors under `prefix` into the plan: a kept expert's tensor is renumbered, and a
// tensor that covers all experts keeps only their rows.
void keep_experts(std::map<std::string, TensorInfo>& tensors, const std::string& prefix,
                  const std::vector<int32_t>& kept, Plan& plan) {
  for (auto next = tensors.lower_bound(prefix);
       next != tensors.end() && next->first.starts_with(prefix);) {
    const TensorInfo tensor = tensors.extract(next++).mapped();
    const std::string rest = tensor.name.substr(prefix.size());
    const size_t digits = rest.find_first_not_of("0123456789");
    if (digits == 0 || rest.empty()) {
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
  for (const char* section : {"thinker_config", "text_config", "llm_config"}) {
    if (config.contains(section))
      return config.with(section, with_count(config[section], key, count));
  }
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

// Without `saliencies`, the plan has the right layout but keeps arbitrary experts.
ExpertPlan plan_expert_pruning(const ExpertPruning& pruning, const Source& source,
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
  ExpertPlan plan;
  plan.experts.joined = source.weights->has_joined_experts();
  Json::Members report;
  for (const BlockSpec& block : spec.blocks) {
    if (!block.find<ExpertsSpec>()) continue;
    const ExpertsSpec& experts = *block.find<ExpertsSpec>();
    check_experts(pruning, source, experts);
    const std::vector<double> own =
        saliencies != nullptr ? saliencies->at(experts.name) : std::vector<double>();
    const std::vector<int32_t> kept = experts_to_keep(pruning, experts, own);
    for (const std::string& module : {experts.name, experts.router.name})
      keep_experts(tensors, parameters.stored_name(module) + ".", kept, plan);
    // Some checkpoints store these beside the two modules.
    for (const std::string& name : {experts.choice_bias, experts.output_scales}) {
      if (!name.empty()) keep_experts(tensors, parameters.stored_name(name), kept, plan);
    }
    const MlpSpec& expert = experts.experts[0];
    for (const LinearSpec& linear :
         {expert.projections[0], expert.projections.back(), expert.output}) {
      if (parameters.find_stacked(linear.name) != nullptr)
        keep_experts(tensors, parameters.stored(linear.name).name, kept, plan);
    }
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

  // The experts of MTP layers were not measured, and the config has only one expert count.
  std::vector<std::string> mtp_tensors;
  const std::string past = parameters.stored_name(spec.block_name());
  const auto is_mtp = [&](const std::string& name) {
    return name.starts_with(past) || name.starts_with("mtp.");
  };
  for (const auto& [name, tensor] : tensors)
    is_mtp(name) ? mtp_tensors.push_back(name) : plan.copied.push_back({tensor, name});
  if (!mtp_tensors.empty()) {
    log.warn("{} leaves out the MTP layers: {}.", pruning.place, list_of(mtp_tensors, 2));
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

// An expert's saliency is the mean, over the tokens that are routed to it, of the routing weight
// times the norm of its output. An expert without tokens gets 0.
void measure_saliencies(BlockState& state) {
  auto& [job, model, calibrator, block, activations, reference, sink, finished] = state;
  if (!calibrator.spec().find<ExpertsSpec>())
    return calibrator.pass(block, activations, true, cost::forward);
  std::vector<double> sums(calibrator.spec().find<ExpertsSpec>()->experts.size());
  std::vector<int64_t> counts(sums.size());
  const Block::Hook hook{.on_routing = [&](const Routing& routing) {
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto& [tokens, weights, output] = routing.experts[i];
      if (tokens.empty()) continue;
      const std::vector<float> squares = mean_squares_of_rows(state.job.backend, output);
      for (size_t token = 0; token < tokens.size(); ++token)
        sums[i] += weights[token] *
                   std::sqrt(double{squares[token]} * static_cast<double>(output.columns()));
      counts[i] += std::ssize(tokens);
    }
  }};
  calibrator.pass(block, activations, true, cost::forward, &hook);
  calibrator.report_experts(counts);
  sums = job.ranks.totals(sums);
  counts = job.ranks.totals(counts);
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] /= static_cast<double>(std::max<int64_t>(counts[i], 1));
  job.journal.state().measures[calibrator.spec().find<ExpertsSpec>()->name] = sums;
}

class PruneExpertsStep final : public Step {
 public:
  PruneExpertsStep(const ExpertPruning& pruning, const JobRequest& request)
      : Step(request), pruning_(pruning) {
    passes_.passes.push_back(
        {.uses = BlockPass::kCompressed,
         .run = measure_saliencies,
         .cost = [](const BlockWorkload& work) { return work.for_samples(cost::forward); },
         .memory =
             [](const BlockWorkload& work) {
               return PassMemory{.batch = memory::loaded(work.sizes, work.model, work.lengths)};
             }});
  }

  StepSummary plan(const StepInput& input) override {
    plan_ = plan_expert_pruning(pruning_, input.source, nullptr, log());
    return {
        .output = &plan_, .data = {.calibrates = true}, .methods = {"reap"}, .drops_experts = true};
  }

  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override {
    const Model& model = *request().source.model;
    return {passes_.cost(model, input.lengths),
            {passes_.memory({model, 0, input.lengths, input.context.backend.sizes()}).total(),
             passes_.cached_bytes(model, input.lengths)}};
  }

  JobResult run(StepContext& context, const Source& input, JobResult result) override {
    Job& job = context.job;
    SequentialCalibrator calibrator(job, *input.model);
    passes_.run(calibrator, context.samples.given());
    plan_ = plan_expert_pruning(pruning_, input, &job.journal.state().measures, log());
    context.writer.begin(input, plan_);
    if (!pruning_.report.empty())
      result.reports = result.reports.with(pruning_.report, plan_.report);
    return result;
  }

 private:
  const ExpertPruning& pruning_;
  ExpertPlan plan_;
  PassList passes_{{"experts of block"}};
};

}  // namespace

std::unique_ptr<Step> make_step(const ExpertPruning& pruning, const JobRequest& request) {
  return std::make_unique<PruneExpertsStep>(pruning, request);
}

}  // namespace burnish
