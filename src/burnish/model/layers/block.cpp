#include "model/layers/block.h"

#include "model/layers/outline.h"

namespace burnish {
namespace {

// The samples of a batch that have images, as a batch of their own.
struct SamplesWithImages {
  SamplesWithImages(Backend& backend, const Batch& whole) {
    for (const auto& [segment, own] : whole.segment_rows()) {
      if (!segment.images) continue;
      batch.segments.push_back(segment);
      rows.push_back(own);
    }
    if (!rows.empty()) batch.hidden = ops::gather_rows(backend, whole.hidden, indices_in(rows));
  }

  // Returns a copy of `whole` in which `own` replaces these samples' rows.
  Tensor put_back(Backend& backend, const Tensor& whole, const Tensor& own) const {
    Tensor result = ops::copy(backend, whole);
    int64_t first = 0;
    for (const auto [begin, end] : rows) {
      backend.copy(own.slice_rows(first, first + end - begin), result.slice_rows(begin, end));
      first += end - begin;
    }
    return result;
  }

  Batch batch;
  Intervals rows;  // Where the samples lie in the whole batch.
};

// Returns 0 for each token before its sample's first image, and 1 for each token from there on.
std::vector<float> from_first_image(const Batch& batch) {
  std::vector<float> factors;
  for (const Segment& segment : batch.segments) {
    const int64_t first_image = segment.image_features()[0].image.tokens.begin;
    const int64_t before = segment.overlap({0, first_image}).size();
    factors.insert(factors.end(), before, 0);
    factors.insert(factors.end(), segment.ids.size() - before, 1);
  }
  return factors;
}

}  // namespace

// The forward pass of one batch. Unless `needs_output` is set, it stops after the last stage that
// the hook asks for.
class Block::Run {
 public:
  Run(const Block& block, ComputeContext compute, const Batch& batch, const Hook* hook,
      const SublayerRange* range, bool needs_output)
      : block_(block),
        compute_(compute),
        context_{{compute.backend, compute.tape}, batch, block.ranks_},
        hook_(hook),
        needs_output_(needs_output),
        remaining_(block.sublayers_),
        residual_(batch.hidden) {
    if (range != nullptr)
      remaining_ = remaining_.subspan(range->sublayers.begin, range->sublayers.size());
    next_stage_ = remaining_.front().stages.begin;
    needs_experts_ = needs_output || watches_after_experts();
  }

  // Runs the next stage, and ends its sublayer if no other stage has to follow. Returns whether
  // there is more to run.
  bool step() {
    const Sublayer& sublayer = remaining_.front();
    const int64_t stage = next_stage_++;
    if (stage == sublayer.stages.begin) enter(sublayer);
    const bool ends = next_stage_ == sublayer.stages.end;
    if (run_stage(stage, ends ? ending_compute(sublayer) : context_.compute) && !ends) return true;
    if (hook_ != nullptr && hook_->on_routing && !state_.routing.experts.empty())
      hook_->on_routing(state_.routing);
    remaining_ = remaining_.subspan(1);
    if (!needs_output_ && (remaining_.empty() || !watches_from(sublayer.stages.end))) return false;
    leave(sublayer);
    next_stage_ = sublayer.stages.end;
    return !remaining_.empty();
  }

  Tensor run() {
    while (step()) {
    }
    return residual_;
  }

  [[nodiscard]] const TensorMap& sent() const { return state_.sent; }

 private:
  [[nodiscard]] bool is_last(const Sublayer& sublayer) const {
    return &sublayer == &block_.sublayers_.back();
  }

  // The backward pass does not need the values of the block's last product if only the residual
  // addition follows it, so that product may be recorded without being computed.
  [[nodiscard]] ComputeContext ending_compute(const Sublayer& sublayer) const {
    ComputeContext ending = context_.compute;
    ending.only_records = compute_.only_records && is_last(sublayer) && !sublayer.result &&
                          !sublayer.output_norm && !sublayer.post_norm && sublayer.scale == 1 &&
                          !sublayer.mixer;
    return ending;
  }

  [[nodiscard]] bool watches(size_t stage) const {
    return hook_ != nullptr && hook_->stages.contains(stage);
  }
  // Returns whether the hook or a KV cache's range statistics need anything from stage `first` or a
  // later one.
  [[nodiscard]] bool watches_from(size_t first) const {
    const auto reports = [&](const Stage& stage) {
      return (stage.hooks && (*stage.hooks)[kKeys].watch) || (stage.expert && hook_->on_routing);
    };
    return hook_->stages.lower_bound(first) != hook_->stages.end() ||
           std::any_of(block_.stages_.begin() + static_cast<int64_t>(first), block_.stages_.end(),
                       reports);
  }

  // Returns whether the hook asks for an input that depends on the routed experts' outputs.
  [[nodiscard]] bool watches_after_experts() const {
    bool after_experts = false;
    for (size_t i = 0; i < block_.stages_.size(); ++i) {
      if (after_experts && !block_.stages_[i].expert && watches(i)) return true;
      after_experts = after_experts || block_.stages_[i].expert;
    }
    return false;
  }

  void enter(const Sublayer& sublayer) {
    state_.outputs.clear();
    state_.routing = {};
    if (sublayer.mixer) mix_ = sublayer.mixer(context_.compute, residual_);
    if (!sublayer.parallel) range_input_ = sublayer.mixer ? mix_.input : residual_;
    if (const std::shared_ptr<Norm>& norm = block_.stages_[sublayer.stages.begin].norm) {
      state_.input = (*norm)(context_.compute, range_input_);
    } else if (!sublayer.parallel) {
      state_.input = range_input_;
    }
    state_.input = shared(state_.input);
  }

  // Applies the sublayer's output to the residual stream, as Residual describes.
  void leave(const Sublayer& sublayer) {
    Tensor result = sublayer.result ? sublayer.result(context_, state_) : state_.outputs.back();
    if (sublayer.kind->replaces_residual()) {
      residual_ = result;
      return;
    }
    if (sublayer.multiplier != 1)
      result = ops::scale(context_.compute, result, sublayer.multiplier);
    // A cross-attention block's MLP changes only the tokens from a sample's first image on.
    if (block_.needs_images_ && is_last(sublayer))
      result = ops::scale(compute_.untaped(), result, from_first_image(context_.batch), {});
    if (sublayer.output_norm) result = (*sublayer.output_norm)(context_.compute, result);
    if (sublayer.mixer) {
      const int64_t width = result.columns();
      result = ops::mix_runs(context_.compute, width, mix_.output_weights, result);
      if (mix_.stream_weights.defined())
        residual_ = ops::mix_runs(context_.compute, width, mix_.stream_weights, residual_,
                                  /*transposed=*/true);
    }
    residual_ = ops::add(ending_compute(sublayer), residual_, result);
    if (sublayer.post_norm) residual_ = (*sublayer.post_norm)(context_.compute, residual_);
    if (sublayer.scale != 1) residual_ = ops::scale(context_.compute, residual_, sublayer.scale);
  }

  // Lets a stage's layers and its hook share one reduced-precision copy of their input. With a
  // tape there is none, because the tape would keep the copy until the backward pass.
  [[nodiscard]] Tensor shared(const Tensor& input) const {
    return compute_.tape == nullptr ? compute_.backend.with_cast_cache(input) : input;
  }

  // Returns false if no later stage is needed.
  bool run_stage(size_t index, ComputeContext compute) {
    const Stage& stage = block_.stages_[index];
    if (stage.switches_input) state_.input = shared((*stage.norm)(context_.compute, range_input_));
    // An expert has two stages, and only the second has a `finish`.
    const bool second = stage.expert && stage.finish;
    const bool feeds_watched = stage.expert && !second && watches(index + 1);
    if (stage.expert) {
      const bool watched = watches(index) || feeds_watched;
      if (!second) context_.all_tokens = watched && hook_->all_tokens;
      if (!context_.all_tokens && state_.routing.experts[*stage.expert].tokens.empty()) return true;
      if (!watched && !needs_experts_) return true;
    }
    const Tensor input = stage.prepare ? shared(stage.prepare(context_, state_)) : state_.input;
    if (!input.defined()) return true;
    if (watches(index)) hook_->on_input(index, input);
    if (!needs_experts_ && stage.expert && !feeds_watched) return true;
    if (!needs_output_ && !watches_from(index + 1)) return false;
    for (const Linear& linear : stage.linears) state_.outputs.push_back(linear(compute, input));
    if (stage.finish) stage.finish(context_, state_);
    return true;
  }

  const Block& block_;
  ComputeContext compute_;
  BlockContext context_;
  const Hook* hook_;
  bool needs_output_;
  bool needs_experts_;                   // Whether the routed experts have to run to their ends.
  std::span<const Sublayer> remaining_;  // The sublayers that have not ended.
  int64_t next_stage_ = 0;
  Tensor residual_;
  Tensor range_input_;  // The residual stream before the current group of parallel sublayers.
  StreamMix mix_;
  SublayerState state_;
};

Block::Observation::Observation(const Block& block, Backend& backend, const Batch& batch,
                                const Hook& hook, const SublayerRange* range) {
  if (block.needs_images_) {
    with_images_ = SamplesWithImages(backend, batch).batch;
    if (with_images_.segments.empty()) return;
  }
  run_ = std::make_unique<Run>(block, backend, block.needs_images_ ? with_images_ : batch, &hook,
                               range, false);
}

Block::Observation::~Observation() = default;

bool Block::Observation::step() {
  if (run_ && !run_->step()) run_.reset();
  return run_ != nullptr;
}

void Block::Observation::finish() {
  if (run_) std::exchange(run_, nullptr)->run();
}

Block::Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec)
    : ranks_(parameters.ranks()),
      needs_images_(spec.needs_images()),
      added_features_(spec.added_features) {
  Outline outline(spec);
  for (const SublayerSpec& sublayer : spec.sublayers) {
    const auto& [stages, result] = outline.sublayers[sublayers_.size()];
    for (int64_t i = stages.begin; i < stages.end; ++i) {
      auto& [described, forward, load] = outline.stages[i];
      Stage& stage = stages_.emplace_back(std::move(forward));
      for (const LinearSpec& linear : described.linears)
        stage.linears.push_back(parameters.linear(backend, linear));
      if (const auto& norm = i == stages.begin ? sublayer.pre_norm : described.norm)
        stage.norm = std::make_shared<Norm>(parameters.norm(backend, *norm));
      if (described.qkv)
        stage.hooks = std::make_shared<QkvHooks>(parameters.hooks(backend, *described.qkv));
      if (load) load(backend, parameters, stage);
    }
    sublayers_.push_back(
        {sublayer.kind, stages, result, parameters.norm(backend, sublayer.output_norm),
         parameters.norm(backend, sublayer.post_norm),
         sublayer.multiplier *
             (sublayer.gate.empty() ? 1 : std::tanh(parameters.scalar(backend, sublayer.gate))),
         sublayer.scale.empty() ? 1 : parameters.scalar(backend, sublayer.scale), sublayer.parallel,
         sublayer.hyper_connection ? sublayer.hyper_connection->load(backend, parameters)
                                   : nullptr});
  }
}

std::vector<SublayerRange> Block::sublayer_ranges() const {
  std::vector<SublayerRange> ranges;
  for (int64_t i = 0; i < std::ssize(sublayers_); ++i) {
    const Sublayer& sublayer = sublayers_[i];
    if (!sublayer.parallel) ranges.push_back({{i}, sublayer.stages, false});
    SublayerRange& range = ranges.back();
    range.sublayers.end = i + 1;
    range.stages.end = sublayer.stages.end;
    range.ends_in_addition = !sublayer.result && !sublayer.output_norm && !sublayer.post_norm &&
                             sublayer.scale == 1 && !sublayer.mixer && !needs_images_ &&
                             !stages_[range.stages.end - 1].linears.back().after;
    range.multiplier = sublayer.multiplier;
  }
  return ranges;
}

void Block::forward(ComputeContext compute, Batch& batch, const Hook* hook,
                    const SublayerRange* range) const {
  Backend& backend = compute.backend;
  if (!needs_images_) {
    Run run(*this, compute, batch, hook, range, true);
    batch.hidden = run.run();
    for (const auto& [name, tensor] : run.sent()) batch.named[name] = tensor;
  } else if (const SamplesWithImages some(backend, batch); !some.rows.empty()) {
    batch.hidden = some.put_back(backend, batch.hidden,
                                 Run(*this, compute, some.batch, hook, range, true).run());
  }
  if (!added_features_ || (range != nullptr && range->stages.end < std::ssize(stages_))) return;
  // The addition is in place and off the tape, since adding a constant changes no gradient.
  for_each_image(batch, [&](const ImageFeatures& image, Interval rows, Interval feature_rows) {
    const Tensor hidden = batch.hidden.slice_rows(rows.begin, rows.end);
    const Tensor added =
        image.named.at(*added_features_).slice_rows(feature_rows.begin, feature_rows.end);
    backend.add(hidden, backend.upload(added), hidden);
  });
}

void Block::observe(Backend& backend, const Batch& batch, const Hook& hook,
                    const SublayerRange* range) const {
  Observation(*this, backend, batch, hook, range).finish();
}

}  // namespace burnish
