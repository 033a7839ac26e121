#include "burnish/check.h"

#include "base/text.h"
#include "check/audit.h"
#include "check/soundness.h"
#include "check/weight_files.h"
#include "commands/job_commands.h"
#include "commands/rewrite.h"
#include "execution/slab_passes.h"
#include "model/adapters/adapter_folder.h"
#include "pipeline/planning/repair_plan.h"
#include "runtimes/vllm.h"

namespace burnish {
namespace {

RuntimeSupport support_with_faults(const InferenceRuntime& runtime) {
  return {runtime.name, runtime.release(), "unknown",
          runtime.what_it_does(LoadOutcome::kUnknown) + " a checkpoint that has these faults."};
}

// Examines one folder, and holds the findings. A check is skipped if an earlier fault prevents it.
class Examination {
 public:
  // If a `target` is given, whatever vLLM refuses on that target is a fault.
  Examination(Context& context, const fs::path& folder, const std::optional<VllmTarget>& target)
      : files_(folder, findings_) {
    for (const InferenceRuntime* runtime : all_runtimes())
      report_.runtimes.push_back(support_with_faults(*runtime));
    if (files_.opens()) examine_weights(context, target);
    const LinearLayer* embedding = source_ ? find_embedding(*source_, layer_index_) : nullptr;
    if (!files_.config().is_null()) {
      audit_side_files(folder, files_.config(), embedding != nullptr ? embedding->weight.rows() : 0,
                       findings_);
    }
  }

  [[nodiscard]] const Findings& findings() const { return findings_; }

  [[nodiscard]] CheckReport report(const std::map<Repair, std::string>& costs = {}) const {
    CheckReport report = report_;
    report.findings = findings_.list(costs);
    for (Finding& finding : report.findings)
      finding.message = files_.with_original_path(finding.message);
    return report;
  }

  // `source` and `plan_repairs` need a checkpoint without a ruinous finding.
  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] std::unique_ptr<RepairPlan> plan_repairs(Log& log) const {
    return std::make_unique<RepairPlan>(*source_, layer_index_, files_.open(), findings_, log);
  }

 private:
  void examine_weights(Context& context, const std::optional<VllmTarget>& target) {
    Checkpoint checkpoint = files_.open();
    report_.bytes = checkpoint.file_bytes();
    const bool opened = findings_.attempt(rules::kBadConfig, kConfigFile, [&] {
      read_quantization(checkpoint);
    }) && findings_.attempt(rules::kInconsistentLayer, "sparsity_config", [&] {
      source_.emplace(std::make_shared<StoredWeights>(std::move(checkpoint), Flaws(flaws_)));
    });
    // In an unsupported layout, damage cannot be told apart from valid data.
    if (findings_.has(rules::kUnsupported)) return;
    for (const Flaw& flaw : flaws_) findings_.add(flaw);
    if (!opened) return scan_values(context, files_.open(), nullptr, layer_index_, findings_);
    for (const StoredWeight* weight : source_->weights->quantized())
      ++report_.encodings[weight->layer->encoding.description()];
    if (const std::optional<Json> entry = leftover_quantization(source_->checkpoint())) {
      findings_.add(rules::kLeftoverConfig, "quantization_config",
                    "{} describes quantized weights, but all are dense. Runtimes go by it, and so "
                    "refuse or misread them.",
                    entry->place());
    }

    Log silent;
    findings_.attempt(rules::kInconsistentLayer, "experts",
                      [&] { layer_index_ = index_layers(*source_, silent); });
    // Any of these audits may meet a value of the wrong type in the config.
    const auto apply = [&](const auto& step) {
      findings_.attempt(rules::kBadConfig, kConfigFile, step);
    };
    apply([&] { audit_config(*source_, findings_); });
    // The config's module lists are audited even if the family could not build a model.
    if (source_->model || !source_->why_no_model.empty())
      apply([&] { audit_lists(*source_, layer_index_, findings_); });
    apply([&] { audit_layers(*source_, layer_index_, findings_); });
    apply([&] { audit_completeness(*source_, layer_index_, findings_); });
    apply([&] { scan_values(context, source_->checkpoint(), &*source_, layer_index_, findings_); });
    if (findings_.ruin() == nullptr)
      apply([&] { scan_sparsity(context, *source_, layer_index_, findings_); });
    if (!source_->weights->flaws().any_fatal()) apply([&] { ask_runtimes(target); });
  }

  void ask_runtimes(const std::optional<VllmTarget>& target) {
    const RuntimeView view(*source_, layer_index_);
    const VllmVerdict verdict = target ? judge_for_vllm(view, *target) : VllmVerdict();
    const bool has_faults = !report().sound();
    std::vector<RuntimeSupport> statuses;
    for (const InferenceRuntime* runtime : all_runtimes()) {
      const bool is_asked = target && runtime == &vllm_runtime();
      const std::vector<Limit> limits = is_asked ? verdict.limits : runtime->limits(view);
      for (const Limit& limit : limits) findings_.add(*runtime, limit, is_asked);
      const bool is_uncertain = has_faults && worst_of(limits).outcome == LoadOutcome::kLoads;
      statuses.push_back(is_uncertain ? support_with_faults(*runtime) : runtime->support(limits));
    }
    report_.runtimes = statuses;
    if (!target) return;
    report_.vllm = {.release = vllm_runtime().release(),
                    .date = kVllmDate,
                    .gpu = target->gpu ? target->gpu->description() : "",
                    .tensor_parallel = target->ranks,
                    .kernels = verdict.kernels,
                    .tensor_parallel_sizes = tensor_parallel_sizes(view)};
  }

  Findings findings_;
  WeightFiles files_;
  std::vector<Flaw> flaws_;
  std::optional<Source> source_;
  LayerIndex layer_index_;
  CheckReport report_;
};

// Parsed JSON takes many times the size of its text, and all the headers are held at once.
int64_t parsing_memory(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path kind = entry.path().extension();
    if (!entry.is_regular_file() || (kind != ".json" && kind != ".safetensors")) continue;
    auto size = static_cast<int64_t>(entry.file_size());
    if (uint64_t header = 0; kind == ".safetensors" && size >= 8) {
      File::open(entry.path()).read(0, std::as_writable_bytes(std::span(&header, 1)));
      size = header < static_cast<uint64_t>(size) ? static_cast<int64_t>(header) : 0;
    }
    if (size <= Json::kMaxBytes) bytes += size;
  }
  return 28 * bytes;
}

std::string measure_rescaling(Context& context, const StoredWeights& before,
                              const RepairPlan& repair) {
  const StoredWeights& after = *repair.source().weights;
  std::vector<SlabPass<Difference>> passes;
  for (const std::string& name : repair.rescaled()) {
    const Slice first = Slice(*before.find(name)).unrounded();
    const Slice second = Slice(*after.find(name)).unrounded();
    passes.push_back({first.rows(), first.columns(), first.slab_unit(),
                      [&, first, second](int64_t begin, int64_t end) {
                        return context.host.difference(
                            first.read(context.host, before, begin, end),
                            second.read(context.host, after, begin, end));
                      }});
  }
  Difference total;
  for (const Difference& difference : run_slab_passes(context.log, passes)) total += difference;
  return fmt::format("the weights of {} move by {:.2f}% of their norm",
                     count_of(std::ssize(passes), "layer"), 100 * total.relative());
}

// Returns null, and logs the reason, if no repaired copy is worth writing.
std::unique_ptr<RepairPlan> plan_repairs(const Examination& examination, Log& log) {
  const std::vector<Findings::Entry>& entries = examination.findings().entries();
  const auto has_repair = [](const auto& entry) { return entry.rule.repair != repairs::kNone; };
  if (examination.findings().has(rules::kUnsupported)) {
    log.warn("No copy is written: the checkpoint is unsupported by this version.");
  } else if (const Findings::Entry* ruin = examination.findings().ruin()) {
    log.warn("No copy is written: {} has no repair, and a copy would have that fault too.",
             ruin->rule.code);
  } else if (std::ranges::none_of(entries, has_repair)) {
    log.warn("No copy is written: nothing was found that has a repair.");
  } else {
    try {
      return examination.plan_repairs(log);
    } catch (const InputError& error) {
      log.warn("No copy is written, since it would lose part of the model: {}.", error.what());
    }
  }
  return nullptr;
}

// `check` examines files as they are stored, so it merges no adapter.
void require_checkable(const fs::path& folder, const CheckOptions& options, Log& log) {
  if (!holds_adapter(folder)) return;
  const std::string advice = fmt::format(
      "`burnish convert {} -o MERGED --to dense` writes the merged model, which can be checked.",
      shell_word(options.model));
  if (!holds_base_weights(folder))
    throw InputError("{} is a peft adapter, and not a whole model. {}", options.model, advice);
  if (!holds_adapter_weights(folder)) return;
  if (!options.output.empty())
    throw InputError("{} has an adapter, which a repaired copy would lose. {}", options.model,
                     advice);
  log.warn("{} has an adapter beside its weights, and only the weights are checked. {}",
           options.model, advice);
}

CheckResult run(Job& job, const CheckOptions& options) {
  std::optional<VllmTarget> target;
  if (!options.gpu.empty() || options.tensor_parallel) {
    target = {.ranks = options.tensor_parallel.value_or(1)};
    require_range("--tp", target->ranks, 1, Ranks::kMaxCount);
    if (!options.gpu.empty()) target->gpu = find_gpu_model(options.gpu);
  }
  const fs::path folder = job.fetch_model(options.model);
  job.companion.stop();
  require_checkable(folder, options, job.log);
  job.memory.set_aside(parsing_memory(folder));
  job.memory.require(0);
  if (!options.output.empty()) {
    OutputFolder::require_apart(options.output, folder);
    // An output folder that holds a finished model is refused before the weights are read.
    OutputFolder::require_free(options.output, options.overwrite);
  }

  const Examination examination(job, folder, target);
  const std::unique_ptr<RepairPlan> repair =
      options.output.empty() ? nullptr : plan_repairs(examination, job.log);
  if (!repair) return {examination.report()};

  std::map<Repair, std::string> costs = repair->costs();
  {
    Output output(job, repair->source(), options.output, options.overwrite);
    costs[repairs::kShareScales] = measure_rescaling(job, *examination.source().weights, *repair);
    std::vector<std::string> repaired;
    for (const Findings::Entry& entry : examination.findings().entries()) {
      if (entry.rule.repair != repairs::kNone) repaired.emplace_back(entry.rule.code);
    }
    const Json settings = Json::object({{"repaired", Json::array_of(repaired)}});
    rewrite(job, repair->source(), repair->plan(), output, settings, command_of(job, options),
            [&](const Source& /*copy*/) { return settings.members(); });
  }
  return {examination.report(costs), Examination(job, options.output, target).report()};
}

}  // namespace

CheckResult check(const CheckOptions& options, const Runtime& runtime) {
  return result_of_job(alone(on_host(runtime)), [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
