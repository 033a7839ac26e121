#include "training/trainer.h"

#include <numeric>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "execution/collectives.h"
#include "model/cost.h"
#include "model/memory.h"

namespace burnish {
namespace {

int64_t weights_in(const Model& model) {
  return sum_over(model.parameters().list(model.spec()),
                  [](const HeldTensor& tensor) { return element_count(tensor.stored.shape); });
}

SparseOptimizer start_optimizer(Context& context, const Model& model,
                                const TrainingRun& training_run) {
  const auto weights = map_to_vector(model.parameters().held(), &HeldTensor::values);
  return {context.backend,
          training_run.settings.optimizer,
          {training_run.groups, parameters_of(model)},
          weights};
}

// The non-zero count of each matrix that looks pruned, by the matrix's index.
std::map<size_t, int64_t> find_pruned(Backend& backend, const Model& model) {
  std::map<size_t, int64_t> pruned;
  for (size_t i = 0; i < model.parameters().held().size(); ++i) {
    const Tensor& x = model.parameters().held()[i].values;
    const int64_t count = ops::count_nonzeros(backend, x);
    if (x.rows() > 1 && looks_pruned(count, element_count(x.shape()))) pruned[i] = count;
  }
  return pruned;
}

void warn_of_late_pruning(const TrainingRun& training_run, Log& log) {
  constexpr int64_t kHorizon = 100'000;
  for (const MaskGroup& group : training_run.groups) {
    double reached = 0;
    for (int64_t step = 0, update = 0; group.sparsity && step <= training_run.steps + kHorizon;
         ++step) {
      if (!group.updates(step)) continue;
      const double next = group.sparsity(step, update++);
      if (step > training_run.steps && next > reached + 1e-6) {
        return log.warn(
            "Training ends at a sparsity of {:.1f}%, and the schedule prunes further at step {}. "
            "Raise --steps.",
            100 * reached, step);
      }
      if (step > training_run.steps) break;
      reached = next;
    }
  }
}

}  // namespace

std::vector<sparse::Parameter> parameters_of(const Model& model) {
  const auto describe = [](const HeldTensor& one) {
    return sparse::Parameter{one.name, one.shape()};
  };
  return map_to_vector(model.parameters().list(model.spec()), describe);
}

void TrainingRun::check(Backend& backend, const std::vector<int64_t>& lengths) const {
  if (teacher != nullptr) {
    const DecoderSpec& own = model.spec();
    const DecoderSpec& other = teacher->spec();
    const std::string place = teacher->checkpoint().place();
    if (other.vocabulary != own.vocabulary) {
      throw InputError(
          "The teacher {} has a vocabulary of {}, and the model one of {}. They must share a "
          "tokenizer.",
          place, other.vocabulary, own.vocabulary);
    }
    if (other.context < std::ranges::max(lengths)) {
      throw InputError("The teacher {} takes at most {} tokens. Lower --seq-len.", place,
                       other.context);
    }
    if (!distillation.objective.blocks.empty() && (other.residual_width() != own.residual_width() ||
                                                   other.blocks.size() != own.blocks.size())) {
      throw InputError(
          "The teacher {} differs from the model in width or depth, so their blocks' outputs "
          "cannot be compared. Distil from {} instead.",
          place, own.head.name);
    }
  }
  const int64_t needed = memory(backend.sizes(), lengths);
  if (const int64_t room = backend.device_memory().value_or(needed); needed > room) {
    throw MachineError(
        "Training holds the whole model with its gradients and moments, which takes {}, but the "
        "GPU has {} free. The optimizer `sgd` needs about half.",
        byte_size(needed), byte_size(room));
  }
}

double TrainingRun::cost(const std::vector<int64_t>& lengths) const {
  const int64_t length = std::reduce(lengths.begin(), lengths.end()) / std::ssize(lengths);
  const double passes = teacher != nullptr ? 4 : 3;
  double sample = passes * cost::scoring(model.spec(), length);
  for (const BlockSpec& block : model.spec().blocks)
    sample += (passes + (settings.gradient_checkpointing ? 1 : 0)) * cost::forward(block, length);
  return sample * static_cast<double>(steps) * static_cast<double>(settings.samples_per_step());
}

int64_t TrainingRun::memory(WorkSizes sizes, const std::vector<int64_t>& lengths) const {
  const int64_t weights = weights_in(model);
  const int64_t longest = std::ranges::max(lengths);
  const int64_t tokens = std::clamp(sizes.batch_tokens, longest, longest * settings.batch_size);
  return memory::kFloat * weights + SparseOptimizer::memory(settings.optimizer, weights) +
         backprop_memory(sizes, model.spec(), tokens, settings.gradient_checkpointing) +
         (teacher != nullptr ? teacher->checkpoint().file_bytes() : 0);
}

int64_t TrainingRun::checkpoint_bytes() const {
  return SparseOptimizer::memory(settings.optimizer, weights_in(model));
}

Trainer::Trainer(Context& context, const TrainingRun& training_run, std::span<const Sample> samples,
                 std::unique_ptr<TrainingCheckpoints> checkpoints)
    : context_(context),
      run_(training_run),
      samples_(samples),
      checkpoints_(std::move(checkpoints)),
      model_(training_run.model.in_memory(context.backend)),
      pruned_(find_pruned(context.backend, model_)),
      optimizer_(start_optimizer(context, model_, training_run)) {
  warn_of_late_pruning(training_run, context.log);
  warn_of_filled_zeros(true);
  if (training_run.settings.samples_per_step() < context.ranks.count())
    context.log.warn("A step has {}, so some of the {} ranks are idle. Raise `batch_size`.",
                     count_of(training_run.settings.samples_per_step(), "sample"),
                     context.ranks.count());
  if (!checkpoints_->latest()) return;
  const Json progress = checkpoints_->load(model_, optimizer_);
  progress_.resumed_from = saved_step_ = step();
  progress_.tokens = progress["tokens"].integer(0, INT64_MAX);
  for (const Json& loss : progress["losses"].items()) progress_.losses.push_back(loss.number());
  reported_ = progress_.losses.size();
  context.log.note("Resuming from step {}, in {}.", step(), checkpoints_->latest()->string());
}

// Each epoch has an order of its own, which follows from the seed alone.
Samples Trainer::next_samples() {
  Samples samples;
  const int64_t count = run_.settings.samples_per_step();
  for (int64_t place = step() * count; std::ssize(samples) < count; ++place) {
    if (const int64_t epoch = place / std::ssize(samples_); std::exchange(epoch_, epoch) != epoch) {
      order_.resize(samples_.size());
      std::iota(order_.begin(), order_.end(), 0);
      Random(run_.seed, epoch + 1).shuffle(order_);
    }
    samples.push_back(samples_[order_[place % samples_.size()]]);
  }
  return samples;
}

Objective Trainer::objective() const {
  const auto& [start, end, objective] = run_.distillation;
  const double epoch = static_cast<double>(step()) / static_cast<double>(run_.epoch_steps);
  const bool distils = run_.teacher != nullptr && epoch >= start && epoch < end.value_or(HUGE_VAL);
  return distils ? objective : Objective();
}

// Returns the loss of the step.
double Trainer::accumulate_gradient(const Backprop& backprop, const Samples& samples) const {
  const int64_t predictions = std::ssize(Predictions(samples, Predictions::kTraining).rows);
  const int64_t size = run_.settings.batch_size;
  const std::span<const Sample> own = context_.ranks.share_of(std::span(samples));
  double loss = 0;
  for (int64_t first = 0; first < std::ssize(own); first += size) {
    for (const auto batch :
         batch_samples(own.subspan(first, std::min(size, std::ssize(own) - first)),
                       context_.backend.sizes().batch_tokens))
      loss += backprop.add(batch, predictions, objective());
  }
  for (const TrainedTensor& tensor : optimizer_.tensors())
    all_reduce(context_.backend, context_.ranks, tensor.gradient);
  return context_.ranks.total(loss);
}

void Trainer::run() {
  const auto gradients = map_to_vector(optimizer_.tensors(), &TrainedTensor::gradient);
  const TrainingSettings& settings = run_.settings;
  const Backprop backprop(context_.backend, model_, gradients, run_.teacher,
                          settings.gradient_checkpointing);
  const double step_cost = run_.cost(lengths_of(samples_)) / static_cast<double>(run_.steps);
  context_.log.expect(-step_cost * static_cast<double>(step()));
  while (step() < run_.steps) {
    context_.log.begin(fmt::format("step {} of {}", step() + 1, run_.steps));
    const Samples samples = next_samples();
    const double loss = accumulate_gradient(backprop, samples);
    const double norm = optimizer_.gradient_norm();
    if (!std::isfinite(loss))
      fail_training(fmt::format("The loss is {} at step {}", std::isnan(loss) ? "NaN" : "infinite",
                                step() + 1));
    if (!std::isfinite(norm))
      fail_training(fmt::format("The gradient is NaN or infinite at step {}", step() + 1));
    // Only now are the last step's weights known to be good.
    if (step() % settings.save_steps == 0) save();
    const double rate =
        settings.optimizer.learning_rate * settings.schedule.share(step(), run_.steps);
    optimizer_.step(rate, norm);
    progress_.losses.push_back(loss);
    progress_.tokens += token_count(samples);
    context_.log.advance(step_cost / context_.ranks.count());
    const int64_t period =
        settings.log_steps.value_or(std::clamp<int64_t>(run_.steps / 20, 1, 100));
    if (step() % period == 0 || step() == run_.steps) report(rate);
  }
  warn_of_filled_zeros(false);
  if (const double share = optimizer_.sparsity();
      !run_.groups.empty() && share == std::floor(share))
    context_.log.warn("The masks end with {} of their weights pruned. Check the sparsity.",
                      share == 0 ? "none" : "all");
}

// At the start, a mask may also keep weights that are zero in the model.
void Trainer::warn_of_filled_zeros(bool at_start) {
  std::vector<std::string> filled;
  std::erase_if(pruned_, [&](const auto& entry) {
    const TrainedTensor& tensor = optimizer_.tensors()[entry.first];
    const int64_t allowed =
        at_start ? ops::count_nonzeros(context_.backend, tensor.weights) : entry.second;
    if (tensor.mask.defined() && tensor.kept <= allowed) return false;
    filled.push_back(model_.parameters().held()[entry.first].name);
    return true;
  });
  if (filled.empty()) return;
  context_.log.warn("Training {} in zeros of {}. To keep them, use {}.",
                    at_start ? "will fill" : "has filled", list_of(filled, 2),
                    run_.recipe.empty() ? "`type: static` with `init_method: from_zeros`"
                                        : "a `ConstantPruningModifier`");
}

void Trainer::fail_training(std::string_view what) const {
  const std::optional<fs::path> saved = checkpoints_->latest();
  throw InputError("{}. Lower `learning_rate`, or set `max_gradient_norm`. {}", what,
                   saved ? fmt::format("The last good checkpoint is {}.", saved->string())
                         : "No checkpoint had been saved yet.");
}

void Trainer::report(double rate) {
  const auto recent =
      std::span(progress_.losses).subspan(std::exchange(reported_, progress_.losses.size()));
  context_.log.note("Step {} of {}: loss {:.4f}, sparsity {:.2f}%, learning rate {:.3g}", step(),
                    run_.steps,
                    std::reduce(recent.begin(), recent.end()) / static_cast<double>(recent.size()),
                    100 * optimizer_.sparsity(), rate);
  const Sparsifier& sparsifier = optimizer_.sparsifier();
  for (size_t i = 0; i < sparsifier.groups().size(); ++i) {
    if (!sparsifier.groups()[i].options["add_summaries"].equals(true)) continue;
    for (const size_t member : sparsifier.groups()[i].members) {
      const TrainedTensor& tensor = optimizer_.tensors()[member];
      const double kept = static_cast<double>(tensor.kept) /
                          static_cast<double>(element_count(tensor.mask.shape()));
      context_.log.note("  {}: sparsity {:.2f}%, target {:.2f}%",
                        sparsifier.parameters()[member].name, 100 * (1 - kept),
                        100 * sparsifier.target(i));
    }
  }
}

void Trainer::save() {
  if (step() == saved_step_ || !context_.ranks.is_first()) return;
  checkpoints_->save(
      model_, optimizer_,
      Json::object({{"tokens", progress_.tokens}, {"losses", Json::array_of(progress_.losses)}}));
  saved_step_ = step();
  context_.log.detail("Saved {}.", checkpoints_->latest()->string());
}

void Trainer::finish(const TensorSink& sink) {
  if (!context_.ranks.is_first()) return;
  Backend& backend = context_.backend;
  for (const auto& [name, stored, transposed, values] : model_.parameters().held()) {
    const Tensor narrow = ops::to_dense(backend, values, stored.dtype);
    if (backend.find_non_finite(values) || backend.find_non_finite(narrow))
      fail_training(fmt::format("After the last step, `{}` holds a NaN or overflows {}", name,
                                name_of(stored.dtype)));
    sink(stored.name, 0, transposed ? ops::transpose(backend, narrow) : narrow);
  }
  Batch batch = model_.embed(backend, {{samples_[0]}});
  for (int64_t i = 0; i < model_.block_count(); ++i)
    model_.load_block(backend, i).forward(backend, batch);
  const Tensor last = batch.hidden.slice_rows(batch.hidden.rows() - 1, batch.hidden.rows());
  if (backend.find_non_finite(model_.load_head(backend)(backend, last)))
    fail_training("After the last step, the loss is NaN");
  save();
}

TrainResult Trainer::result() const {
  TrainResult result = progress_;
  result.steps = step();
  result.checkpoint = checkpoints_->latest().value_or("");
  result.sparsity = optimizer_.sparsity();
  for (const TrainedTensor& tensor : optimizer_.tensors())
    result.masked_tensors += tensor.mask.defined() ? 1 : 0;
  return result;
}

}  // namespace burnish
