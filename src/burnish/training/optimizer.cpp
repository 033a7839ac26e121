#include "training/optimizer.h"

#include "ops/ops.h"

namespace burnish {
namespace {

int moments_of(const OptimizerSettings& settings) {
  if (settings.kind != OptimizerSettings::kSgd) return 2;
  return settings.momentum > 0 ? 1 : 0;
}

}  // namespace

SparseOptimizer::SparseOptimizer(Backend& backend, const OptimizerSettings& settings,
                                 Sparsifier sparsifier, const std::vector<Tensor>& weights)
    : backend_(backend), settings_(settings), sparsifier_(std::move(sparsifier)) {
  for (const Tensor& values : weights) {
    const auto zeros = [&](bool wanted) {
      return wanted ? ops::zeros(backend, DType::kF32, values.shape()) : Tensor();
    };
    const bool masked = sparsifier_.covers(tensors_.size());
    tensors_.push_back({{values, zeros(moments_of(settings) > 0), zeros(moments_of(settings) > 1)},
                        zeros(true),
                        masked ? masks::all_kept(backend, values.shape()) : Tensor(),
                        element_count(values.shape())});
  }
  update_masks();
}

int64_t SparseOptimizer::memory(const OptimizerSettings& settings, int64_t weights) {
  return weights * ((1 + moments_of(settings)) * size_of(DType::kF32) + size_of(DType::kI8));
}

double SparseOptimizer::sparsity() const {
  int64_t pruned = 0;
  int64_t all = 0;
  for (const TrainedTensor& tensor : tensors_) {
    if (!tensor.mask.defined()) continue;
    all += element_count(tensor.mask.shape());
    pruned += element_count(tensor.mask.shape()) - tensor.kept;
  }
  return all > 0 ? static_cast<double>(pruned) / static_cast<double>(all) : 0;
}

double SparseOptimizer::gradient_norm() const {
  return std::sqrt(sum_over(tensors_, [&](const TrainedTensor& tensor) {
    return backend_.training().squared_norm(tensor.gradient, tensor.mask);
  }));
}

OptimizerStep SparseOptimizer::step_for(double rate, double norm, bool decays) const {
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const double limit = settings_.max_gradient_norm;
  const double decay = decays ? settings_.weight_decay : 0;
  const bool decoupled = settings_.kind == OptimizerSettings::kAdamW;
  OptimizerStep update{
      .rate = narrow(rate),
      .gradient_factor = narrow(limit > 0 ? std::min(limit / (norm + 1e-6), 1.0) : 1),
      .penalty = narrow(decoupled ? 0 : decay),
      .retention = narrow(decoupled ? 1 - rate * decay : 1),
      .first_decay = narrow(settings_.momentum),
      .nesterov = settings_.nesterov};
  if (settings_.kind == OptimizerSettings::kSgd) return update;
  const auto [first, second] = settings_.betas;
  const auto steps = static_cast<double>(sparsifier_.step() + 1);
  update.rate = narrow(rate / (1 - std::pow(first, steps)));
  update.first_decay = narrow(first);
  update.first_gain = narrow(1 - first);
  update.second_decay = narrow(second);
  update.second_gain = narrow(1 - second);
  update.second_correction = narrow(1 / std::sqrt(1 - std::pow(second, steps)));
  update.epsilon = narrow(settings_.epsilon);
  return update;
}

void SparseOptimizer::step(double rate, double norm) {
  for (const TrainedTensor& tensor : tensors_) {
    backend_.training().optimizer_step(step_for(rate, norm, tensor.weights.rows() > 1),
                                       tensor.gradient, tensor.mask, tensor);
  }
  sparsifier_.advance();
  update_masks();
  for (const TrainedTensor& tensor : tensors_) backend_.fill_zero(tensor.gradient);
}

void SparseOptimizer::update_masks() {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (!sparsifier_.is_due(i)) continue;
    TrainedTensor& tensor = tensors_[i];
    tensor.mask = sparsifier_.next_mask(backend_, i, tensor.weights, tensor.mask, tensor.gradient);
    tensor.kept = ops::count_nonzeros(backend_, tensor.mask);
    for (const Tensor& values : {tensor.weights, tensor.first, tensor.second}) {
      if (values.defined()) backend_.sparse().masked_fill(tensor.mask, false, 0, values);
    }
  }
}

void SparseOptimizer::restore(const Json& sparsifier_state) {
  sparsifier_.restore(sparsifier_state);
  for (TrainedTensor& tensor : tensors_) {
    if (tensor.mask.defined()) tensor.kept = ops::count_nonzeros(backend_, tensor.mask);
  }
}

}  // namespace burnish
