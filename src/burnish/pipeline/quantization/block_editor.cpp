#include "pipeline/quantization/block_editor.h"

#include "base/error.h"
#include "model/cost.h"
#include "model/layers/edits.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

// Float32 rounding stays well below this relative change, and a misplaced factor or rotation is far
// above it.
constexpr double kTolerance = 1e-3;
constexpr std::array<int32_t, 16> kProbeIds = {};

Tensor noise(Backend& backend, int64_t rows, int64_t columns) {
  Random random(0);
  Tensor values = backend.staging(DType::kF32, {rows, columns});
  std::generate_n(values.row<float>(0), rows * columns,
                  [&] { return static_cast<float>(2 * random.uniform() - 1); });
  return backend.upload(values);
}

// An input that takes every path through a block.
Batch probe_for(Backend& backend, const Model& model, int64_t index) {
  const DecoderSpec& spec = model.spec();
  const int64_t tokens = std::min(std::ssize(kProbeIds), spec.context);
  if (spec.in_tower(index)) {
    const std::vector<MaskSpan> all = {{tokens, {0, tokens}}};
    return {.rotation = noise(backend, tokens, std::max<int64_t>(spec.tower->rotation_width, 1)),
            .hidden = noise(backend, tokens, spec.tower->width),
            .whole = all,
            .windows = all};
  }
  Batch probe = model.embed(backend, {{std::span(kProbeIds).first(tokens)}});
  probe.hidden = noise(backend, tokens, spec.residual_width());
  // The values are in [0, 1), so that they are also valid as the indices of chosen keys.
  for (const auto& [name, width] : spec.blocks[index].received())
    probe.named[name] =
        ops::activate(backend, Activation::kSigmoid, noise(backend, tokens, width), {});
  if (spec.blocks[index].needs_images())
    probe.segments[0].images = std::make_shared<std::vector<ImageFeatures>>(
        1, ImageFeatures{{.tokens = {0, 1}}, probe.hidden});
  return probe;
}

// These token counts are enough to measure each channel's magnitude, and to compare quantization
// errors.
constexpr int64_t kTokensToMeasure = 2048;
constexpr int64_t kTokensToTry = 512;

// The first batches, up to the one that reaches `wanted` tokens.
Activations subsample(const Activations& activations, int64_t wanted) {
  Activations some;
  for (int64_t tokens = 0; some.size() < activations.size() && tokens < wanted;)
    tokens += some.emplace_back(activations[some.size()]).hidden.rows();
  return some;
}

void require_same(Context& context, const Difference& moved, const std::string& place,
                  const std::string& where) {
  const double change = moved.relative();
  context.log.detail("{}: the float output moved by {:.1e}", where, change);
  if (change <= kTolerance) return;
  throw InputError(
      "{} changes the float model's output by {:.2g}% at {}, and has to leave it alone. Check "
      "that each rotation is undone, or leave `transform_config` and `mappings` out.",
      place, 100 * change, where);
}

}  // namespace

BlockEditor::BlockEditor(Context& context, const Model& model, int64_t index, Block& block)
    : context_(context), model_(model), index_(index), block_(block) {
  for (Stage& stage : block.stages()) {
    for (Linear& linear : stage.linears)
      linear.weight = ops::to_float(context.backend, linear.weight);
  }
  probe_ = probe_for(context.backend, model, index);
  response_ = respond();
}

Tensor BlockEditor::respond() {
  Batch batch = probe_;
  block_.forward(context_.backend, batch);
  model_.check_output(context_.backend, batch, index_);
  return ops::subtract(context_.backend, batch.hidden, probe_.hidden);
}

void BlockEditor::check(const std::string& place, const std::string& where) {
  Difference moved = context_.backend.difference(response_, respond());
  // The output of a block that adds almost nothing is lost in the rounding of the probe itself.
  moved.norm += kTolerance * kTolerance * static_cast<double>(element_count(response_.shape()));
  require_same(context_, moved, place, where);
}

void BlockEditor::rotate(const RotationEdit& edit) {
  const DecoderSpec& spec = model_.spec();
  const auto& first = std::get<Tensor>(block_.stages()[0].linears[0].weight);
  if (index_ == 0 && model_.parameters().weights().quantized().empty() &&
      looks_pruned(ops::count_nonzeros(context_.backend, first), element_count(first.shape())))
    context_.log.warn(
        "The source looks pruned, and {} fills in its zeros. Rotate the unpruned model "
        "in a separate job, and then prune the output of that job.",
        edit.place);
  if (edit.fuses_norms) fuse_norms(context_.backend, block_, spec.blocks[index_]);
  apply_transforms(context_.backend, block_, spec.blocks[index_], edit.transforms);
  const std::vector<Transform> residual =
      edit.transforms.at(spec.embedding, Location::kWeightOutput);
  probe_.hidden = transform_values(context_.backend, probe_.hidden, residual);
  response_ = transform_values(context_.backend, response_, residual);
  check(edit.place, spec.block_prefix + std::to_string(index_));
}

void BlockEditor::smooth(const SmoothingEdit& edit, const SetFinder& set_of,
                         SequentialCalibrator& calibrator, Activations& activations,
                         bool propagates) {
  const std::vector<Fold>& folds = edit.folds[index_];
  const std::vector<StageSpec> stages = calibrator.spec().stages();
  std::map<size_t, FoldSearch> searches;
  StageTasks tasks;
  for (const Fold& fold : folds)
    tasks[fold.stages[0]] =
        &searches.try_emplace(fold.stages[0], context_, edit, fold, block_, stages, set_of)
             .first->second;
  const bool simulates_quantization = edit.smoother->simulates_quantization;
  if (edit.smoother->uses_sample_subset) {
    Activations some = subsample(activations, kTokensToMeasure);
    if (!tasks.empty()) calibrator.run(block_, some, false, nullptr, tasks);
    StageTasks trials;
    for (auto& [stage, search] : searches) {
      if (FoldTrial* trial = search.open_trial()) trials[stage] = trial;
    }
    const auto observes = [](const auto& trial) { return trial.second->observes(); };
    some = subsample(activations, std::ranges::any_of(trials, observes) ? kTokensToTry : 0);
    if (!trials.empty()) calibrator.run(block_, some, false, nullptr, trials);
  } else {
    calibrator.run(block_, activations, propagates && !simulates_quantization,
                   simulates_quantization ? cost::hessian_pass : cost::forward, tasks);
  }
  if (simulates_quantization) {
    Block::Hook hook{.on_input = [&](size_t stage, const Tensor& input) {
      searches.at(stage).awq_search().observe(calibrator.backend(), calibrator.batch(), input);
    }};
    for (auto& [stage, search] : searches) {
      if (search.awq_search().is_open()) hook.stages.insert(stage);
    }
    calibrator.pass(block_, activations, propagates, AwqSearch::cost, &hook);
    for (const size_t stage : hook.stages) searches.at(stage).awq_search().merge(context_.ranks);
  }

  // A check runs the whole block, so the folds inside experts share one check.
  for (const Fold& fold : folds) {
    apply_fold(edit, fold, searches.at(fold.stages[0]).factors());
    if (stages[fold.stages[0]].role != StageSpec::kExpert || &fold == &folds.back())
      check(edit.place, fold.source);
  }
}

// llm-compressor rounds a plain norm's gain after the weights have taken the exact factors, and its
// methods do so here too. In a norm that stores `gain - 1`, that would lose most of a small gain's
// digits.
void BlockEditor::apply_fold(const SmoothingEdit& edit, const Fold& fold,
                             std::vector<float> factors) {
  if (std::ranges::all_of(factors, [](float factor) { return factor == 1; })) {
    context_.log.detail("{} is left as it is.", fold.source);
    return;
  }
  const Norm* norm = fold.outputs ? nullptr : block_.stages()[fold.stages[0]].norm.get();
  if (norm != nullptr && (norm->adds_one || edit.smoother == &kEqualizer)) {
    factors = storable_factors(context_.backend, *norm, model_.parameters().weight_type(norm->name),
                               std::move(factors));
  }
  fold_factors(context_.backend, block_, fold, factors);
}

Tensor BlockEditor::narrow(const Weight& values, const std::string& module, bool bias) {
  const StoredWeight& stored = model_.parameters().stored(module, bias);
  Tensor result = ops::to_dense(context_.backend, values, stored.dtype);
  if (!context_.backend.find_non_finite(result)) return result;
  throw InputError("Once smoothed or rotated, `{}` overflows {}. Use a BF16 copy of the model.",
                   stored.name, name_of(stored.dtype));
}

void BlockEditor::write_vector(Tensor& values, const std::string& module, bool bias,
                               const TensorSink& sink) {
  if (!values.defined()) return;
  const Parameters& parameters = model_.parameters();
  const Tensor stored = narrow(values, module, bias);
  if (context_.ranks.is_first())
    sink(bias ? parameters.bias_name(module) : parameters.weight_name(module), 0, stored);
  values = ops::to_float(context_.backend, stored);
}

void BlockEditor::finish(const SetFinder& set_of, const TensorSink& sink) {
  const std::vector<LinearSpec> linears = model_.spec().block(index_).linears();
  auto next_linear = linears.begin();
  for (Stage& stage : block_.stages()) {
    if (stage.norm) {
      write_vector(stage.norm->gain, stage.norm->name, false, sink);
      write_vector(stage.norm->bias, stage.norm->name, true, sink);
    }
    for (Linear& linear : stage.linears) {
      const bool transposed = next_linear++->transposed;
      const Tensor weight = narrow(linear.weight, linear.name, false);
      linear.weight = weight;
      write_vector(linear.bias, linear.name, true, sink);
      if (set_of(linear.name) != nullptr || !context_.ranks.is_first()) continue;
      sink(model_.parameters().weight_name(linear.name), 0,
           transposed ? ops::transpose(context_.backend, weight) : weight);
    }
  }
}

// Only the transforms are checked, so a random matrix can stand in for the head.
void check_embedding_and_head(Context& context, const Model& model, const QuantizationPlan& plan) {
  Backend& backend = context.backend;
  const DecoderSpec& spec = model.spec();
  Tensor hidden = noise(backend, std::ssize(kProbeIds), spec.residual_width());
  Tensor weight = noise(backend, std::ssize(kProbeIds), spec.head.inputs);
  Head head{model.load_final_layers(backend), {spec.head.name, weight}};
  const Tensor logits = head(backend, hidden);
  for (const RotationEdit* rotate : plan.rotations()) {
    if (rotate->fuses_norms) {
      Norm& norm = *head.final_layers.norm;
      weight = absorb_gain(backend, weight, norm);
      norm.set_factors(backend, ops::ones(backend, norm.gain.shape()));
    }
    const ModelTransforms& transforms = rotate->transforms;
    hidden =
        transform_values(backend, hidden, transforms.at(spec.embedding, Location::kWeightOutput));
    weight =
        transform_inputs(backend, weight, transforms.at(spec.head.name, Location::kWeightInput));
    head.projection.weight = weight;
    if (auto transform = transforms.online(spec.head.name, Location::kInput))
      head.projection.before = transform;
    require_same(context, backend.difference(logits, head(backend, hidden)), rotate->place,
                 spec.head.name);
  }
}

}  // namespace burnish
