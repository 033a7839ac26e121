#include "pipeline/pipeline.h"

#include "base/error.h"
#include "pipeline/output/zeros.h"
#include "pipeline/planning/runtime_plan.h"
#include "runtimes/inference_runtime.h"

namespace burnish {

Pipeline::Pipeline(const JobRequest& request)
    : log_({.on_log =
                [this, &log = request.log](LogLevel level, std::string_view text) {
                  if (logged_.emplace(text).second) log.add(level, std::string(text));
                }}),
      request_{request.options,  request.recipe,  request.source,
               request.training, request.teacher, log_} {
  const Recipe& recipe = request.recipe;
  for (const Recipe::Step& step : recipe.steps)
    std::visit([&](const auto& part) { add(part); }, step);
  if (recipe.fit) {
    add(*recipe.fit);
  } else if (!recipe.edits.empty() || !recipe.quantizations.empty()) {
    add(recipe);  // A QuantizeStep, for the recipe's last edits and its quantizations.
  }
  // Sparse storage takes up to two steps: Marlin's 2:4 layout, and then the bitmask formats.
  for (const bool bitmask : {false, true}) {
    std::vector<SparseStorage> storages = recipe.storage;
    std::erase_if(storages, [&](const SparseStorage& storage) {
      return (storage.bitmask != nullptr) != bitmask;
    });
    if (!storages.empty()) add(storages);
  }
  require_gpu_support();
}

template <typename Settings>
void Pipeline::add(const Settings& settings) {
  // The step's own file defines this function; see step.h.
  std::unique_ptr<Step> make_step(const Settings& settings, const JobRequest& request);
  std::unique_ptr<Step> step = make_step(settings, request_);
  const Plan* previous = nullptr;
  for (const StepSummary& summary : summaries_) {
    if (summary.output != nullptr) previous = summary.output;
  }
  // A step is planned from the headers of the dense checkpoint before it. Only sparse storage can
  // follow quantized weights, and it is planned from the `previous` plan itself. The last summary
  // has no output if that step's layout depends on its data.
  if (previous != nullptr && previous == summaries_.back().output && previous->sets.empty())
    planned_inputs_.push_back(planned_output(*previous, last_input()));
  summaries_.push_back(
      step->plan({last_input(), steps_.size(), previous, pruned_by(steps_.size())}));
  steps_.push_back(std::move(step));
}

// During planning, a copied tensor reads as its original and any other as zeros. Once the next step
// runs, all tensors read from the files that were written.
Source Pipeline::planned_output(const Plan& plan, const Source& input) const {
  const auto originals = std::make_shared<std::map<std::string, std::string>>();
  for (const Plan::Copied& copy : plan.copied) originals->emplace(copy.name, copy.source.name);
  const auto read = [this, &input, originals](const std::string& name, int64_t offset,
                                              std::span<std::byte> bytes) {
    if (running_input_) return running_input_->checkpoint().read(name, offset, bytes);
    if (originals->contains(name))
      return input.checkpoint().read(originals->at(name), offset, bytes);
    std::ranges::fill(bytes, std::byte{0});
  };
  return Source(input.checkpoint().planned(plan.config, plan.output(), read));
}

PrunedStructures Pipeline::pruned_by(size_t count) const {
  PrunedStructures pruned;
  for (const StepSummary& step : std::span(summaries_).first(count)) {
    for (const PrunedModule& module : step.pruned) {
      Structure& known = pruned[module.name];  // An unstructured module gets an entry too.
      if (module.sparsity.structure.group > 0) known = module.sparsity.structure;
    }
  }
  return pruned;
}

// Throws InputError if vLLM would refuse the output on the GPU that --gpu names.
void Pipeline::require_gpu_support() {
  const std::string& gpu = request_.options.gpu;
  if (gpu.empty() || summaries_.back().provisional) return;
  if (const std::vector<SparseStorage>& storage = request_.recipe.storage; !storage.empty()) {
    throw InputError("{}: vLLM no longer reads {}, on any GPU. Leave that out, or leave out --gpu.",
                     storage[0].place, storage[0].format());
  }
  burnish::require_gpu_support(*summaries_.back().output, last_input(), gpu, log_);
}

DataNeeds Pipeline::data_needs() const {
  DataNeeds needs;
  for (const StepSummary& step : summaries_) {
    for (const auto flag : {&DataNeeds::calibrates, &DataNeeds::trains, &DataNeeds::images,
                            &DataNeeds::pads_narrow_text})
      needs.*flag = needs.*flag || step.data.*flag;
    needs.widest_solved = std::max(needs.widest_solved, step.data.widest_solved);
  }
  return needs;
}

std::string Pipeline::recipe_text() const {
  if (!request_.recipe.text.empty()) return request_.recipe.text;
  std::string text;
  for (const StepSummary& step : summaries_) text += step.recipe;
  return text;
}

CompressResult Pipeline::describe() const {
  CompressResult result = describe_steps(summaries_, request_.source);
  if (const Plan* plan = summaries_.back().output)
    result.tensor_parallel_sizes = tensor_parallel_sizes(*plan, last_input());
  for (const SparseStorage& storage : request_.recipe.storage)
    result.sparse_format = storage.format();
  return result;
}

std::vector<RuntimeSupport> Pipeline::runtimes() const {
  const StepSummary& last = summaries_.back();
  if (last.output == nullptr) return {};
  // Dropping experts leaves the layout as it is, so the runtimes load what they loaded before.
  return last.drops_experts ? runtime_support(last_input())
                            : runtime_support(*last.output, last_input());
}

ResourceEstimate Pipeline::estimate(Job& job, const JobData& data) const {
  ResourceEstimate estimate(job, request_.source, &data);
  for (size_t i = 0; i < steps_.size(); ++i) {
    EstimateInput input{job, data, {}, estimate.output_bytes()};
    if (summaries_[i].data.calibrates) input.lengths = data.calibration_lengths();
    estimate.add_step(summaries_[i], steps_[i]->estimate(input));
  }
  return estimate;
}

// Checks that a step has kept the zeros of pruned modules, and returns their sparsity. Training may
// fill in the source's zeros in a module that no earlier step has pruned.
double Pipeline::check_pruned(Context& context, size_t index, const Source& before,
                              const Source& after) const {
  const PrunedStructures earlier = pruned_by(index);
  std::set<std::string> refillable;
  for (const PrunedModule& module : summaries_[index].pruned) {
    if (module.is_pruned_in_training() && !earlier.contains(module.name))
      refillable.insert(module.name);
  }
  return check_zeros(context, before, after, pruned_by(index + 1), refillable);
}

std::pair<JobResult, Source> Pipeline::run(Job& job, const JobSamples& samples, Output& output,
                                           const ResourceEstimate& estimate) {
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!summaries_[i].provisional) continue;
    StepContext context{job, samples, output};
    estimate.open_activation_cache(i);
    summaries_[i] = steps_[i]->finish_plan(context);
    require_gpu_support();
  }
  JobResult result{describe()};
  const auto finished = static_cast<size_t>(job.journal.state().steps);
  Source& input = running_input_.emplace(finished > 0 ? last_written(job) : request_.source);
  if (finished > 0) result.restore(job.journal.state().outcome);
  for (size_t i = finished; i < steps_.size(); ++i) {
    if (!job.activation_cache) estimate.open_activation_cache(i);
    // A step's output has only weights and a config, so it lacks the files that tell this.
    input.is_sentence_model = request_.source.is_sentence_model;
    StepContext context{job, samples, output};
    result = steps_[i]->run(context, input, std::move(result));
    Source written = context.writer.read_back();
    // Dropping experts renumbers the others, and copies their zeros unchanged.
    if (!pruned_by(i + 1).empty() && !summaries_[i].drops_experts)
      result.summary.sparsity = check_pruned(job, i, input, written);
    context.writer.commit(result.save());
    input = std::move(written);
    job.activation_cache.reset();
  }
  job.activation_cache.reset();
  return {std::move(result), input};
}

}  // namespace burnish
