#include "training/backprop.h"

#include "backend/training_backend.h"

namespace burnish {

void SharedGradients::watch(Tape& tape, const BlockSpec& block, Batch& input) {
  for (const auto& received : block.received()) {
    const auto found = input.named.find(received.first);
    if (found == input.named.end()) continue;
    found->second = tape.backend().upload(found->second);
    Tensor& sum = sums_[received.first];
    if (!sum.defined()) sum = ops::zeros(tape.backend(), DType::kF32, found->second.shape());
    tape.watch(found->second, sum);
  }
}

void SharedGradients::seed(Tape& tape, const BlockSpec& block, const Batch& output) const {
  for (const auto& [name, sum] : sums_) {
    if (output.named.contains(name) && !block.received().contains(name))
      tape.add(output.named.at(name), sum);
  }
}

// The forward and backward pass of one batch.
class Backprop::Run {
 public:
  Run(const Backprop& owner, std::span<const Sample> samples, int64_t predictions,
      const Objective& objective)
      : owner_(owner),
        backend_(owner.backend_),
        objective_(objective),
        predictions_(samples, Predictions::kTraining),
        unit_(1 / static_cast<double>(predictions)) {
    for (const Sample& sample : samples) segments_.push_back({sample});
    if (objective.teacher_weight > 0 || !objective.blocks.empty()) run_teacher();
  }

  double run() {
    const std::vector<Block>& blocks = owner_.student_.blocks;
    Tape embedding = owner_.parameters_;
    Batch batch = owner_.student_.model.embed(ComputeContext(embedding), segments_);
    const std::vector<BlockSpec>& specs = owner_.student_.model.spec().blocks;
    SharedGradients shared;
    std::vector<Tape> tapes;
    const auto open_tape = [&](size_t index, Batch& input) -> Tape& {
      shared.watch(tapes.emplace_back(tape_from(input.hidden)), specs[index], input);
      return tapes.back();
    };
    std::vector<Batch> states = {batch};  // Each block's input, and then the last one's output.
    for (size_t i = 0; i < blocks.size(); ++i) {
      blocks[i].forward({backend_, owner_.checkpointing_ ? nullptr : &open_tape(i, batch)}, batch);
      states.push_back(batch);
    }
    Tensor gradient = head_loss(batch);
    for (int64_t i = std::ssize(blocks) - 1; i >= 0; --i) {
      if (objective_.blocks.contains(i))
        gradient =
            ops::add(backend_, gradient, block_loss(states[i + 1].hidden, teacher_outputs_.at(i)));
      batch = states[owner_.checkpointing_ ? i : i + 1];
      if (owner_.checkpointing_) {
        ComputeContext compute(open_tape(i, batch));
        compute.only_records = true;
        blocks[i].forward(compute, batch);
      }
      tapes.back().add(batch.hidden, gradient);
      shared.seed(tapes.back(), specs[i], batch);
      tapes.back().run_backward();
      gradient = tapes.back().gradient(states[i].hidden);
      tapes.pop_back();
      states.pop_back();
    }
    embedding.add(states[0].hidden, gradient);
    embedding.run_backward();
    return loss_;
  }

 private:
  [[nodiscard]] Tape tape_from(const Tensor& input) const {
    Tape tape = owner_.parameters_;
    tape.watch(input);
    return tape;
  }

  void run_teacher() {
    const LoadedModel& teacher = *owner_.teacher_;
    Batch batch = teacher.model.embed(backend_, segments_);
    for (int64_t i = 0; i < std::ssize(teacher.blocks); ++i) {
      teacher.blocks[i].forward(backend_, batch);
      if (objective_.blocks.contains(i)) teacher_outputs_[i] = batch.hidden;
    }
    teacher_hidden_ = batch.hidden;
  }

  // The logits of a whole batch would dominate memory, so the head runs a few tokens at a time.
  Tensor head_loss(const Batch& batch) {
    const int64_t count = std::ssize(predictions_.rows);
    const int64_t most = logit_rows(backend_.sizes(), owner_.student_.model.spec());
    const int64_t step = ceil_div(count, ceil_div(count, most));
    Tape tape = tape_from(batch.hidden);
    for (int64_t first = 0; first < count; first += step) {
      const auto rows = std::span(predictions_.rows).subspan(first, std::min(step, count - first));
      const auto targets = std::span(predictions_.targets).subspan(first, rows.size());
      const ComputeContext compute(tape);
      const Tensor logits =
          owner_.student_.head(compute, ops::gather_rows(compute, batch.hidden, rows));
      if (objective_.task_weight > 0)
        tape.add(logits, logit_loss(logits, {}, targets, objective_.task_weight));
      if (objective_.teacher_weight > 0) {
        const Tensor teacher =
            owner_.teacher_->head(backend_, ops::gather_rows(backend_, teacher_hidden_, rows));
        tape.add(logits, distillation_loss(logits, teacher, objective_.teacher_weight));
      }
      tape.run_backward();
    }
    return tape.gradient(batch.hidden);
  }

  // Each of these adds a term to the loss, and returns its gradient with respect to the first
  // argument.

  Tensor logit_loss(const Tensor& logits, const Tensor& teacher, std::span<const int32_t> targets,
                    double weight, double loss_factor = 1) {
    double total = 0;
    for (const TokenScore& score : backend_.score(logits, teacher, targets))
      total += teacher.defined() ? score.kl : score.loss;
    loss_ += loss_factor * weight * unit_ * total;
    Tensor gradient = backend_.empty(DType::kF32, logits.shape());
    backend_.training().prediction_gradient(logits, teacher, targets,
                                            static_cast<float>(weight * unit_), gradient);
    return gradient;
  }

  Tensor distillation_loss(const Tensor& logits, const Tensor& teacher, double weight) {
    const double temperature = objective_.temperature;
    const auto scaled = [&](const Tensor& x) {
      return temperature == 1 ? x : ops::scale(backend_, x, static_cast<float>(1 / temperature));
    };
    return logit_loss(scaled(logits), scaled(teacher), std::vector<int32_t>(logits.rows()),
                      weight * temperature, temperature);
  }

  Tensor block_loss(const Tensor& output, const Tensor& teacher) {
    const auto tokens = static_cast<double>(output.rows());
    // The batch is weighted by its number of predictions, although every token is compared.
    const double weight =
        objective_.block_weight * static_cast<double>(predictions_.rows.size()) / tokens;
    if (objective_.comparison == Objective::kKl) return distillation_loss(output, teacher, weight);
    const Difference difference = backend_.difference(teacher, output);
    const double factor =
        weight * unit_ /
        (objective_.comparison == Objective::kMse ? static_cast<double>(output.columns())
                                                  : difference.norm / tokens);
    loss_ += factor * difference.error;
    return ops::scale(backend_, ops::subtract(backend_, output, teacher),
                      static_cast<float>(2 * factor));
  }

  const Backprop& owner_;
  Backend& backend_;
  const Objective& objective_;
  Predictions predictions_;
  double unit_;  // The weight of one prediction in the loss.
  std::vector<Segment> segments_;
  std::map<int64_t, Tensor> teacher_outputs_;  // The outputs of the teacher's blocks.
  Tensor teacher_hidden_;
  double loss_ = 0;
};

Backprop::LoadedModel::LoadedModel(Backend& backend, const Model& model)
    : model(model), head(model.load_head(backend)) {
  for (int64_t i = 0; i < model.block_count(); ++i) blocks.push_back(model.load_block(backend, i));
}

Backprop::Backprop(Backend& backend, const Model& model, const std::vector<Tensor>& gradients,
                   const Model* teacher, bool checkpointing)
    : backend_(backend),
      student_(backend, model),
      parameters_(backend),
      checkpointing_(checkpointing) {
  if (teacher != nullptr) teacher_.emplace(backend, *teacher);
  for (size_t i = 0; i < gradients.size(); ++i)
    parameters_.watch(model.parameters().held()[i].values, gradients[i]);
}

double Backprop::add(std::span<const Sample> samples, int64_t predictions,
                     const Objective& objective) const {
  return Run(*this, samples, predictions, objective).run();
}

int64_t logit_rows(WorkSizes sizes, const DecoderSpec& spec) {
  return std::max<int64_t>(sizes.logit_values() / spec.vocabulary, 1);
}

int64_t backprop_memory(WorkSizes sizes, const DecoderSpec& spec, int64_t tokens,
                        bool checkpointing) {
  const int64_t blocks = std::ssize(spec.blocks);
  // Beside its inner activations, each sublayer keeps about five tensors of the model's width.
  int64_t taped = 0;
  for (const BlockSpec& block : spec.blocks) {
    const int64_t outer = 5 * std::ssize(block.sublayers) * spec.residual_width();
    taped = std::max(taped, outer + block.cost(tokens).training_floats);
  }
  const int64_t logits = std::min(tokens, logit_rows(sizes, spec)) * spec.vocabulary;
  return size_of(DType::kF32) *
         (tokens * (blocks * spec.residual_width() + (checkpointing ? 2 : blocks) * taped) +
          3 * logits);
}

}  // namespace burnish
