#include "model/layers/block_spec.h"

namespace burnish {
namespace {

// A block's stages and folds, which are found together.
class Outline {
 public:
  explicit Outline(const BlockSpec& block) {
    if (block.projector) {
      for (const LinearSpec& layer : block.projector->layers) add({layer});
      return;
    }
    enter(block.mixing.before);
    if (block.delta_net) {
      read_stream(block.delta_net->projections);
      read_stream(block.delta_net->controls);
      add({block.delta_net->output}).writes_stream = true;
    } else {
      add_attention(*block.attention);
    }
    if (!block.parallel || block.feeding.before) enter(block.feeding.before);
    if (const std::optional<ExpertsSpec>& experts = block.experts) {
      read_stream({experts->router}, StageSpec::kRouter);
      if (experts->shared_gate) read_stream({*experts->shared_gate}, StageSpec::kRouter);
    }
    if (block.mlp) add_mlp(*block.mlp, StageSpec::kPlain);
    for (size_t i = 0; block.experts && i < block.experts->experts.size(); ++i)
      add_mlp(block.experts->experts[i], StageSpec::kExpert);
    for (Fold& fold : folds) {
      const size_t first = fold.stages[0];
      fold.leads_half =
          stages[first].reads_stream && fold.stages.size() == 1 && stages[first + 1].writes_stream;
    }
  }

  std::vector<StageSpec> stages;
  std::vector<Fold> folds;

 private:
  void enter(const std::optional<NormSpec>& norm) {
    entry_ = stages.size();
    norm_ = norm;
    entry_fold_ = folds.size();
    if (norm) folds.push_back({.source = norm->name});
  }

  StageSpec& add(std::vector<LinearSpec> linears, StageSpec::Role role = StageSpec::kPlain) {
    return stages.emplace_back(
        StageSpec{.linears = std::move(linears), .input = stages.size(), .role = role});
  }

  void read_stream(std::vector<LinearSpec> linears, StageSpec::Role role = StageSpec::kPlain) {
    if (norm_) folds[entry_fold_].stages.push_back(stages.size());
    StageSpec& stage = add(std::move(linears), role);
    if (std::exchange(stage.input, entry_) == entry_) stage.norm = norm_;
    stage.reads_stream = true;
  }

  void read_norm(const NormSpec& norm, const LinearSpec& linear) {
    folds.push_back({{stages.size()}, norm.name});
    add({linear}).norm = norm;
  }

  void add_attention(const AttentionSpec& attention) {
    Columns values = attention.values;
    const std::string& source = attention.projections[values.linear].name;
    if (const std::optional<LatentSpec>& latent = attention.latent) {
      read_stream(present<LinearSpec>({latent->query_down, latent->down}));
      latent->query_down ? read_norm(latent->query_norm, attention.projections[0])
                         : read_stream({attention.projections[0]});
      read_norm(latent->norm, attention.projections[1]);
      values.linear = 0;
    } else if (attention.scope == Scope::kAcross) {
      read_stream({attention.projections[0]});
      add({attention.projections[1], attention.projections[2]});
      --values.linear;
    } else {
      read_stream(attention.projections);
    }
    const AttentionShape& shape = attention.shape;
    if (attention.clip == 0)
      folds.push_back({{stages.size()},
                       source,
                       values,
                       shape.heads / shape.kv_heads,
                       values.width() / shape.kv_heads});
    add({attention.output}).writes_stream = true;
  }

  void add_mlp(const MlpSpec& mlp, StageSpec::Role role) {
    read_stream(mlp.projections, role);
    // A factor does not pass through an activation, only around it.
    if (mlp.up && mlp.up_activation.kind == Activation::kIdentity)
      folds.push_back({{stages.size()}, mlp.projections[mlp.up->linear].name, mlp.up});
    add({mlp.output}, role).writes_stream = true;
  }

  size_t entry_ = 0;
  size_t entry_fold_ = 0;
  std::optional<NormSpec> norm_;
};

}  // namespace

Intervals Columns::places(Interval own) const {
  Intervals result;
  for (int64_t at = own.begin; at < own.end;) {
    const int64_t size = std::min(run - at % run, own.end - at);
    const int64_t first = start + at / run * period + at % run;
    result.push_back({first, first + size});
    at += size;
  }
  return result;
}

std::vector<int32_t> Fold::ties() const {
  std::vector<int32_t> result;
  for (int64_t j = 0; j < outputs->width() * sharing; ++j)
    result.push_back(static_cast<int32_t>(j / head_dim / sharing * head_dim + j % head_dim));
  return result;
}

std::vector<StageSpec> BlockSpec::stages() const { return Outline(*this).stages; }

std::vector<Fold> BlockSpec::folds() const { return Outline(*this).folds; }

std::vector<LinearSpec> BlockSpec::linears() const {
  std::vector<LinearSpec> result;
  for (StageSpec& stage : stages()) {
    for (LinearSpec& linear : stage.linears) result.push_back(std::move(linear));
  }
  return result;
}

std::vector<NormSpec> BlockSpec::norms() const {
  std::vector<NormSpec> result = present(
      {mixing.before, feeding.before, mixing.after, feeding.after, mixing.joined, feeding.joined});
  if (delta_net) result.push_back(delta_net->norm);
  if (!attention) return result;
  for (const NormSpec& norm : present({attention->query_norm, attention->key_norm}))
    result.push_back(norm);
  if (const std::optional<LatentSpec>& latent = attention->latent) {
    if (latent->query_down) result.push_back(latent->query_norm);
    result.push_back(latent->norm);
  }
  return result;
}

std::vector<TensorInfo> BlockSpec::other_tensors() const {
  std::vector<TensorInfo> result;
  const auto add = [&](const std::string& name, const Shape& shape) {
    result.push_back({name, DType::kF32, shape});
  };
  if (attention && attention->sinks) add(attention->name() + ".sinks", {attention->shape.heads});
  for (const std::string& gate : {mixing.gate, feeding.gate}) {
    if (!gate.empty()) add(gate, {1});
  }
  if (experts && !experts->choice_bias.empty())
    add(experts->choice_bias, {experts->router.outputs});
  if (delta_net) {
    add(delta_net->name() + ".conv1d.weight", {delta_net->channels.back().end, 1, delta_net->taps});
    for (const char* name : {".A_log", ".dt_bias"})
      add(delta_net->name() + name, {delta_net->shape.value_heads});
  }
  return result;
}

}  // namespace burnish
