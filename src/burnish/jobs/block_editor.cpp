#include "jobs/block_editor.h"

#include "base/error.h"
#include "jobs/contest.h"
#include "nn/edits.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

// Rounding in float32 stays well below this, and a misplaced factor or rotation far above.
constexpr double kTolerance = 1e-3;
constexpr std::array<int32_t, 16> kProbeIds = {};

Tensor noise(Backend& backend, int64_t rows, int64_t columns) {
  Random random(0);
  Tensor values = backend.staging(DType::kF32, {rows, columns});
  std::generate_n(values.row<float>(0), rows * columns,
                  [&] { return static_cast<float>(2 * random.uniform() - 1); });
  return backend.upload(values);
}

void require_same(Job& job, const Difference& moved, const std::string& place,
                  const std::string& where) {
  const double change = moved.relative();
  job.log.detail("{}: the float output moved by {:.1e}", where, change);
  if (change <= kTolerance) return;
  throw InputError(
      "{} changes the float model's output by {:.2g}% at {}, and has to leave it alone. Check "
      "that each rotation is undone, or leave `transform_config` and `mappings` out.",
      place, 100 * change, where);
}

}  // namespace

BlockEditor::BlockEditor(Job& job, const Model& model, int64_t index, Block& block)
    : job_(job), model_(model), index_(index), block_(block) {
  for (Stage& stage : block.stages()) {
    for (Linear& linear : stage.linears) linear.weight = ops::to_float(job.backend, linear.weight);
  }
  const int64_t tokens = std::min(std::ssize(kProbeIds), model.spec().context);
  probe_ = model.embed(job.backend, {{std::span(kProbeIds).first(tokens)}});
  probe_.hidden = noise(job.backend, tokens, model.spec().width);
  response_ = respond();
}

Tensor BlockEditor::respond() {
  Batch batch = probe_;
  block_.forward(job_.backend, batch);
  model_.check_output(job_.backend, batch, index_);
  return ops::subtract(job_.backend, batch.hidden, probe_.hidden);
}

void BlockEditor::check(const std::string& place, const std::string& where) {
  Difference moved = job_.backend.difference(response_, respond());
  // What a nearly idle block adds is lost in the rounding of the probe itself.
  moved.norm += kTolerance * kTolerance * static_cast<double>(element_count(response_.shape()));
  require_same(job_, moved, place, where);
}

void BlockEditor::rotate(const Plan::Rotate& edit) {
  const DecoderSpec& spec = model_.spec();
  const auto& first = std::get<Tensor>(block_.stages()[0].linears[0].weight);
  if (index_ == 0 && model_.parameters().weights().quantized().empty() &&
      looks_pruned(ops::count_nonzeros(job_.backend, first), element_count(first.shape())))
    job_.log.warn("The source looks pruned, and {} fills in its zeros. Rotate first.", edit.place);
  if (edit.fuses_norms) fuse_norms(job_.backend, block_);
  apply_turns(job_.backend, block_, spec.blocks[index_], edit.turns);
  const std::vector<Turn> residual = edit.turns.at(spec.embedding, Location::kWeightOutput);
  probe_.hidden = turn_values(job_.backend, probe_.hidden, residual);
  response_ = turn_values(job_.backend, response_, residual);
  check(edit.place, spec.block_prefix + std::to_string(index_));
}

void BlockEditor::smooth(const Plan::Smooth& edit, const SetFinder& set_of, const Pass& pass) {
  struct Seen {
    ColumnStats columns;
    std::optional<Hessian> hessian;
  };
  Backend& backend = job_.backend;
  const bool looks_ahead = edit.smoother->looks_ahead;
  std::map<size_t, Seen> seen;
  for (const Fold& fold : edit.folds[index_]) {
    Seen& stats = seen[fold.stage];
    const Weight& weight = block_.stages()[fold.stage].linears[0].weight;
    if (looks_ahead) stats.hessian.emplace(backend, input_width(weight));
  }
  pass(!looks_ahead, [&](const Batch& /*batch*/, size_t stage, const Tensor& input) {
    const auto stats = seen.find(stage);
    if (stats == seen.end()) return;
    stats->second.columns.add(backend, input);
    if (looks_ahead) stats->second.hessian->add(backend.approximate(), input);
  });

  std::map<size_t, Contest> contests;
  for (const Fold& fold : edit.folds[index_]) {
    const Seen stats = std::move(seen.extract(fold.stage).mapped());
    if (!stats.columns.finite()) {
      throw InputError("{}: the output of {} overflows float32. Its weights are out of range.",
                       model_.checkpoint().place(), fold.source);
    }
    const Stage& stage = block_.stages()[fold.stage];
    SmoothingProblem problem{.inputs = stats.columns,
                             .options = edit.options,
                             .hessian = looks_ahead ? &*stats.hessian : nullptr,
                             .ties = fold.rows,
                             .feeds_nonlinearity = stage.norm != nullptr};
    std::vector<size_t> changed;
    for (size_t i = 0; i < stage.linears.size(); ++i) {
      const Plan::Set* set = set_of(stage.linears[i].name);
      if (set != nullptr) {
        problem.scheme = set->encoding().weights;
        problem.dtype = set->layers[0].target.dtype;
      }
      if (set == nullptr && looks_ahead) continue;
      problem.weights.push_back(std::get<Tensor>(stage.linears[i].weight));
      changed.push_back(i);
    }
    contests.try_emplace(fold.stage, block_, fold.stage, changed,
                         edit.smoother->propose(backend, problem));
  }
  if (looks_ahead) {
    pass(true, [&](const Batch& batch, size_t stage, const Tensor& input) {
      if (contests.contains(stage)) contests.at(stage).observe(backend.approximate(), batch, input);
    });
  }

  for (const Fold& fold : edit.folds[index_]) {
    fold_factors(backend, block_, fold, contests.at(fold.stage).winner());
    check(edit.place, fold.source);
  }
}

Tensor BlockEditor::narrow(const Weight& values, const std::string& name) {
  const DType dtype = model_.parameters().weights().find(name)->dtype;
  Tensor result = ops::to_dense(job_.backend, values, dtype);
  if (!job_.backend.find_non_finite(result)) return result;
  throw InputError("Once smoothed or rotated, `{}` overflows {}. Use a BF16 copy of the model.",
                   name, name_of(dtype));
}

void BlockEditor::write_vector(Tensor& values, const std::string& name, const TensorSink& sink) {
  if (!values.defined()) return;
  const Tensor stored = narrow(values, name);
  sink(name, 0, stored);
  values = ops::to_float(job_.backend, stored);
}

void BlockEditor::finish(const SetFinder& set_of, const TensorSink& sink) {
  const Parameters& parameters = model_.parameters();
  const BlockSpec& spec = model_.spec().blocks[index_];
  const std::vector<LinearSpec> linears = spec.linears();
  const std::vector<NormSpec> norms = spec.norms();
  auto next_linear = linears.begin();
  auto next_norm = norms.begin();
  for (Stage& stage : block_.stages()) {
    if (stage.norm) {
      write_vector(stage.norm->gain, parameters.weight_name(next_norm->name), sink);
      write_vector(stage.norm->bias, parameters.bias_name(next_norm++->name), sink);
    }
    for (Linear& linear : stage.linears) {
      const bool transposed = next_linear++->transposed;
      const std::string name = parameters.weight_name(linear.name);
      const Tensor weight = narrow(linear.weight, name);
      linear.weight = weight;
      write_vector(linear.bias, parameters.bias_name(linear.name), sink);
      if (set_of(linear.name) != nullptr) continue;
      sink(name, 0, transposed ? ops::transpose(job_.backend, weight) : weight);
    }
  }
}

// The check is of the transforms, so any weight can stand for the head's.
void check_ends(Job& job, const Model& model, const Plan& plan) {
  Backend& backend = job.backend;
  const DecoderSpec& spec = model.spec();
  Tensor hidden = noise(backend, std::ssize(kProbeIds), spec.width);
  Tensor weight = hidden;
  Head head{model.parameters().norm(backend, spec.final_norm), {spec.head.name, weight}};
  const Tensor logits = head(backend, hidden);
  for (const Plan::Rotate* rotate : plan.rotations()) {
    if (rotate->fuses_norms) {
      weight = absorb_gain(backend, weight, head.norm);
      head.norm.gain = ops::ones(backend, head.norm.gain.shape());
    }
    const Turns& turns = rotate->turns;
    hidden = turn_values(backend, hidden, turns.at(spec.embedding, Location::kWeightOutput));
    weight = turn_inputs(backend, weight, turns.at(spec.head.name, Location::kWeightInput));
    head.projection.weight = weight;
    if (auto turn = turns.online(spec.head.name, Location::kInput)) head.projection.before = turn;
    require_same(job, backend.difference(logits, head(backend, hidden)), rotate->place,
                 spec.head.name);
  }
}

}  // namespace burnish
