#include "model/layers/outline.h"

namespace burnish {

Outline::Outline(const BlockSpec& block) {
  // Training numbers its tensors in this order, and its saved state depends on the numbers.
  for (const auto norm : {&Residual::pre_norm, &Residual::output_norm, &Residual::post_norm}) {
    for (const Residual& residual : block.sublayers) {
      if (residual.*norm) norms.push_back(*(residual.*norm));
    }
  }
  for (const SublayerSpec& sublayer : block.sublayers) {
    if (!sublayer.parallel || sublayer.pre_norm) {
      input_stage_ = stages.size();
      input_norm_ = sublayer.pre_norm;
      input_is_residual_ = true;
    }
    sublayers.push_back({.stages = {std::ssize(stages)}});
    sublayer.kind->outline(*this);
    sublayers.back().stages.end = std::ssize(stages);
    const std::span own = std::span(stages).subspan(sublayers.back().stages.begin);
    for (StageOutline& stage : own) {
      stage.spec.has_relative_errors =
          sublayer.output_norm && own[0].spec.reads_residual && !own[0].spec.norm;
    }
    for (const std::string& name : {sublayer.gate, sublayer.scale}) {
      if (!name.empty()) add_tensor(name, {1});
    }
    if (!sublayer.hyper_connection) continue;
    for (const TensorInfo& tensor : sublayer.hyper_connection->tensors()) tensors.push_back(tensor);
  }
  std::erase_if(folds, [&](const Fold& fold) { return fixed_norms_.contains(fold.source); });
  for (Fold& fold : folds) {
    const size_t next = fold.stages[0] + 1;
    fold.feeds_output_stage = stages[next - 1].spec.reads_residual && fold.stages.size() == 1 &&
                              next < stages.size() && stages[next].spec.writes_residual;
  }
}

StageOutline& Outline::add_stage(std::vector<LinearSpec> linears) {
  stages.push_back({.spec = {.linears = std::move(linears), .input = stages.size()}});
  return stages.back();
}

StageOutline& Outline::read_input(std::vector<LinearSpec> linears) {
  const bool first = stages.size() == input_stage_;
  if (input_norm_ && first) {
    input_fold_ = folds.size();
    folds.push_back({.source = input_norm_->name});
  }
  if (input_norm_) folds[input_fold_].stages.push_back(stages.size());
  StageOutline& stage = add_stage(std::move(linears));
  stage.spec.input = input_stage_;
  stage.spec.reads_residual = input_is_residual_;
  if (first) stage.spec.norm = input_norm_;
  stage.forward.switches_input =
      first && input_norm_ && std::cmp_greater(input_stage_, sublayers.back().stages.begin);
  return stage;
}

StageOutline& Outline::read_norm(const NormSpec& norm, const LinearSpec& linear, size_t output) {
  norms.push_back(norm);
  folds.push_back({{stages.size()}, norm.name});
  add_stage({linear}).spec.norm = norm;
  stages.back().load = [output](Backend&, const Parameters&, Stage& stage) {
    stage.prepare = [output, loaded = stage.norm](const BlockContext& context,
                                                  SublayerState& state) {
      const Tensor latent = state.outputs[output].slice_columns(0, loaded->gain.columns());
      return state.inner_input = (*loaded)(context.compute, latent);
    };
  };
  return stages.back();
}

StageOutline& Outline::read_same_norm(const LinearSpec& linear) {
  folds.back().stages.push_back(stages.size());
  const size_t input = stages.back().spec.input;
  add_stage({linear}).spec.input = input;
  stages.back().forward.prepare = [](const BlockContext&, SublayerState& state) {
    return state.inner_input;
  };
  return stages.back();
}

void Outline::switch_input(const std::optional<NormSpec>& norm) {
  if (norm) norms.push_back(*norm);
  input_stage_ = stages.size();
  input_norm_ = norm;
  input_is_residual_ = norm.has_value();
}

StageOutline& Outline::write_output(const LinearSpec& linear) {
  add_stage({linear}).spec.writes_residual = true;
  return stages.back();
}

void Outline::fold_into(const Columns& outputs, int64_t sharing, int64_t head_dim) {
  const std::string& source = stages.back().spec.linears[outputs.linear].name;
  folds.push_back({{stages.size()}, source, outputs, sharing, head_dim});
}

}  // namespace burnish
