#include "pipeline/resource_estimate.h"

#include "base/text.h"
#include "model/cost.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/quantization/streaming_quantizer.h"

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
                 2 * cost::vision_tower(model.spec(), data->evaluation_patches()));
}

void ResourceEstimate::add_step(const StepSummary& summary, StepEstimate step) {
  auto& [working, waiting] = step.memory;
  const DataNeeds& needs = summary.data;
  if (const auto patches = needs.calibrates ? data_->calibration_patches() : std::vector<int64_t>();
      !patches.empty()) {
    step.cost += cost::vision_tower(source_.model->spec(), patches) * (needs.images ? 2.5 : 1);
    const memory::MemoryEstimate images =
        memory::images(job_.backend.sizes(), *source_.model, patches, needs.images);
    working += images.working;
    waiting += images.waiting;
  }
  int64_t bytes = output_bytes();
  if (const Plan* plan = summary.output) {
    step.cost += PlanWriter::cost(*plan);
    working = std::max(working, streaming_memory(*plan));
    bytes = bytes_of(plan->output());
  }
  if (needs.widest_solved > 0) job_.memory.expect_factoring();
  job_.log.expect(step.cost);
  steps_.push_back({working, ceil_div(waiting, job_.ranks.count())});
  outputs_ = std::max(outputs_, std::exchange(last_output_, bytes) + bytes);
  checkpoints_ += step.checkpoint_bytes;
  training_steps_ += step.training_steps;
}

int64_t ResourceEstimate::output_bytes() const {
  return steps_.empty() ? bytes_of(source_.checkpoint().tensors()) : last_output_;
}

int64_t ResourceEstimate::cached_in_memory(const memory::MemoryEstimate& step) const {
  return std::min(step.waiting, ActivationCache::capacity(job_.memory.spare(step.working)));
}

int64_t ResourceEstimate::peak_memory() const {
  const auto bytes = [&](const auto& step) { return step.working + cached_in_memory(step); };
  return job_.memory.peak(max_over(steps_, bytes, around_steps_));
}

int64_t ResourceEstimate::spilled_bytes() const {
  const auto bytes = [&](const auto& step) { return step.waiting - cached_in_memory(step); };
  return max_over(steps_, bytes) * job_.ranks.count();
}

// With a GPU, the working memory is on the device, and is not checked here.
void ResourceEstimate::require_memory() const {
  if (!job_.works_on_host()) return;
  const char* advice = "";
  if (checkpoints_ > 0) {
    advice =
        "Training holds the whole model with its gradients and moments; the optimizer `sgd` needs "
        "about half.";
  } else if (data_ != nullptr && !data_->calibration_lengths().empty()) {
    advice =
        "That is one block with its statistics and one batch; other samples can be kept on disk. A "
        "shorter --seq-len needs less, and --method search far less.";
  }
  job_.memory.require(max_over(steps_, &memory::MemoryEstimate::working, around_steps_), advice);
}

// The resume state holds two copies of the hidden states during a commit.
void ResourceEstimate::require_space(Output& output) const {
  const int64_t waiting = max_over(steps_, &memory::MemoryEstimate::waiting);
  const bool copies = job_.ranks.is_first() && !output.folder().supports_hard_links();
  output.require_space(
      std::max(outputs_, copies ? 2 * last_output_ : 0) + checkpoints_ + spilled_bytes(),
      2 * waiting * job_.ranks.count());
  if (spilled_bytes() > 0)
    job_.log.note(
        "About {} of hidden states do not fit in memory, and are kept on the output's disk.",
        byte_size(spilled_bytes()));
}

void ResourceEstimate::open_activation_cache(size_t step) const {
  const int64_t working = steps_[step].working;
  job_.activation_cache.emplace(job_.backend, job_.log, working, job_.memory.spare(working),
                                job_.journal.folder());
}

}  // namespace burnish
