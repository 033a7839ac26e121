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
      input_fold_ = folds.size();
    }
    sublayers.push_back({.stages = {std::ssize(stages)}});
    sublayer.kind->outline(*this);
    sublayers.back().stages.end = std::ssize(stages);
    if (!sublayer.gate.empty()) add_tensor(sublayer.gate, {1});
  }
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
  if (input_norm_ && first) folds.push_back({.source = input_norm_->name});
  if (input_norm_) folds[input_fold_].stages.push_back(stages.size());
  StageOutline& stage = add_stage(std::move(linears));
  stage.spec.input = input_stage_;
  stage.spec.reads_residual = true;
  if (first) stage.spec.norm = input_norm_;
  return stage;
}

StageOutline& Outline::read_norm(const NormSpec& norm, const LinearSpec& linear) {
  norms.push_back(norm);
  folds.push_back({{stages.size()}, norm.name});
  add_stage({linear}).spec.norm = norm;
  return stages.back();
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
