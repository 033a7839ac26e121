#include "pipeline/resource_estimate.h"

#include "base/text.h"
#include "execution/slab_passes.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/steps/block_schedule.h"
#include "pipeline/steps/fisher_matrices.h"
#include "pipeline/steps/prune_driver.h"
#include "pipeline/steps/sensitivity.h"
#include "pipeline/steps/stream_driver.h"

namespace burnish {

ResourceEstimate::ResourceEstimate(Job& job, const Source& source, const JobData* data)
    : job_(job), source_(source), data_(data) {
  if (data == nullptr || data->empty()) return;
  const Model& model = *source.model;
  job.memory.set_aside(data->row_bytes());
  const auto [working, waiting] =
      memory::images(job.backend.sizes(), model, data->evaluation_patches(), false);
  around_steps_ =
      std::max(data->memory(),
               scoring_memory(job, model, data->evaluation_lengths(), 2) + working + 2 * waiting);
  job.log.expect(data->cost() + checking_cost(source.checkpoint().tensors()) +
                 2 * scoring_cost(model, data->evaluation_lengths()) +
                 2 * cost::seeing(model.spec(), data->evaluation_patches()));
}

void ResourceEstimate::add_step(const Plan& plan, const TrainingRun* training_run, bool fits) {
  const WorkSizes sizes = job_.backend.sizes();
  const bool calibrates = data_ != nullptr && (plan.uses_calibration() || fits);
  const std::vector<int64_t> lengths =
      calibrates ? data_->calibration_lengths() : std::vector<int64_t>();
  double cost = PlanWriter::cost(plan) + streaming_cost(plan);
  memory::MemoryEstimate step;
  if (plan.runs_blocks()) {
    const BlockSchedule schedule(*source_.model, plan);
    cost += schedule.cost(lengths);
    step = schedule.memory(sizes, lengths);
  } else if (plan.pruning) {
    cost += pruning_cost(source_, *plan.pruning, lengths);
    step = pruning_memory(sizes, source_, *plan.pruning, lengths);
  } else if (plan.expert_pruning) {
    cost += scoring_cost(*source_.model, lengths);
    step = {memory::loaded(sizes, *source_.model, lengths),
            memory::hidden(source_.model->spec(), lengths, 1)};
  } else if (training_run != nullptr) {
    cost += training_run->cost(*source_.model, data_->training_lengths());
    step = {training_run->memory(sizes, *source_.model, data_->training_lengths())};
    checkpoints_ += 2 * training_run->checkpoint_bytes(*source_.model);
  }
  if (const bool needs_fisher = plan.has(&Algorithm::needs_fisher); needs_fisher || fits) {
    const auto [working, waiting] = expect_backward_walk(needs_fisher, fits);
    step = {std::max(step.working, working), step.waiting + waiting};
  }
  if (const auto patches = calibrates ? data_->calibration_patches() : std::vector<int64_t>();
      !patches.empty()) {
    cost += cost::seeing(source_.model->spec(), patches) * (plan.walks_tower ? 2.5 : 1);
    const auto [working, waiting] =
        memory::images(sizes, *source_.model, patches, plan.walks_tower);
    step = {step.working + working, step.waiting + waiting};
  }
  if (plan.widest_solved() > 0 || fits) job_.memory.expect_factoring();
  for (const Plan::Rotate* rotate : plan.rotations()) job_.memory.set_aside(rotate->bytes);
  steps_.push_back(
      {std::max(step.working, streaming_memory(plan)), ceil_div(step.waiting, job_.ranks.count())});
  add_output(bytes_of(plan.output()));
  job_.log.expect(cost);
}

void ResourceEstimate::add_storage() {
  add_output(steps_.empty() ? bytes_of(source_.checkpoint().tensors()) : last_output_);
  steps_.emplace_back();
  job_.log.expect(3 * slab_pass_cost(last_output_ / 2));
}

memory::MemoryEstimate ResourceEstimate::expect_backward_walk(bool needs_fisher, bool fits) {
  const Model& model = *source_.model;
  const std::vector<int64_t>& lengths = data_->calibration_lengths();
  const int ranks = job_.ranks.count();
  job_.log.expect(BackwardPass::cost(model, lengths, ranks) + (fits ? weighing_cost(model) : 0));
  const memory::MemoryEstimate fishers =
      needs_fisher ? FisherMatrices::memory(model) : memory::MemoryEstimate();
  const auto [working, waiting] =
      BackwardPass::memory(job_.backend.sizes(), model, lengths, ranks,
                           fishers.working + (fits ? weighing_memory(model) : 0));
  return {working, waiting + ranks * fishers.waiting};
}

void ResourceEstimate::add_output(int64_t bytes) {
  outputs_ = std::max(outputs_, std::exchange(last_output_, bytes) + bytes);
}

int64_t ResourceEstimate::shelved_in_memory(const memory::MemoryEstimate& step) const {
  return std::min(step.waiting, ActivationCache::capacity(job_.memory.spare(step.working)));
}

int64_t ResourceEstimate::peak_memory() const {
  int64_t most = around_steps_;
  for (const memory::MemoryEstimate& step : steps_)
    most = std::max(most, step.working + shelved_in_memory(step));
  return job_.memory.peak(most);
}

int64_t ResourceEstimate::spilled_bytes() const {
  int64_t most = 0;
  for (const memory::MemoryEstimate& step : steps_)
    most = std::max(most, step.waiting - shelved_in_memory(step));
  return most * job_.ranks.count();
}

// A device holds what is being worked on.
void ResourceEstimate::require_memory() const {
  if (!job_.works_on_host()) return;
  int64_t most = around_steps_;
  for (const memory::MemoryEstimate& step : steps_) most = std::max(most, step.working);
  const char* advice = "";
  if (checkpoints_ > 0) {
    advice =
        "Training holds the whole model with its gradients and moments; the optimizer `sgd` needs "
        "about half.";
  } else if (data_ != nullptr && !data_->calibration_lengths().empty()) {
    advice =
        "That is one block with its statistics and one batch, since other rows can wait on disk. A "
        "shorter --seq-len needs less, and --method search far less.";
  }
  job_.memory.require(most, advice);
}

// The journal has two copies of the hidden states while it commits.
void ResourceEstimate::require_space(Output& output) const {
  int64_t waiting = 0;
  for (const memory::MemoryEstimate& step : steps_) waiting = std::max(waiting, step.waiting);
  const bool copies = job_.ranks.is_first() && !output.folder().has_links();
  output.require_space(
      std::max(outputs_, copies ? 2 * last_output_ : 0) + checkpoints_ + spilled_bytes(),
      2 * waiting * job_.ranks.count());
  if (spilled_bytes() > 0)
    job_.log.note("About {} of hidden states do not fit in memory, and wait on the output's disk.",
                  byte_size(spilled_bytes()));
}

void ResourceEstimate::open_activation_cache(size_t step) const {
  const int64_t working = steps_[step].working;
  job_.activation_cache.emplace(job_.backend, job_.log, working, job_.memory.spare(working),
                                job_.journal.folder());
}

}  // namespace burnish
