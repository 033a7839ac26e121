#include "model/layers/block.h"

namespace burnish {
namespace {

// The sequences of a batch that have images, and where they lie in it.
struct Pictured {
  Pictured(Backend& backend, const Batch& whole) {
    int64_t row = 0;
    for (const Segment& segment : whole.segments) {
      const int64_t first = std::exchange(row, row + std::ssize(segment.ids));
      if (!segment.images) continue;
      batch.segments.push_back(segment);
      rows.push_back({first, row});
    }
    if (!rows.empty()) batch.hidden = ops::gather_rows(backend, whole.hidden, indices_in(rows));
  }

  /// `whole`, with `own` in their place.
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
  Intervals rows;
};

// For each row, 0 before its sequence's first image and 1 from there on.
std::vector<float> from_first_image(const Batch& batch) {
  std::vector<float> factors;
  for (const Segment& segment : batch.segments) {
    const int64_t before = segment.overlap({0, segment.seen()[0].image.tokens.begin}).size();
    factors.insert(factors.end(), before, 0);
    factors.insert(factors.end(), segment.ids.size() - before, 1);
  }
  return factors;
}

}  // namespace

// One batch on its way through.
class Block::Run {
 public:
  Run(const Block& block, ComputeContext compute, const Batch& batch, const Observer* observer,
      const Leg* leg, bool completes)
      : block_(block),
        compute_(compute),
        context_{{compute.backend, compute.tape}, batch},
        observer_(observer),
        completes_(completes),
        halves_(block.halves_),
        stream_(batch.hidden) {
    if (leg != nullptr) halves_ = halves_.subspan(leg->halves.begin, leg->halves.size());
    next_stage_ = halves_.front().begin;
  }

  // Runs the next stage, and ends its half if no other stage has to follow. Returns whether there
  // is more to run.
  bool step() {
    const Span& half = halves_.front();
    const size_t stage = next_stage_++;
    if (stage == half.begin) enter(half, block_.parallel_ ? context_.batch.hidden : stream_);
    const bool ends = next_stage_ == half.end;
    if (take_stage(stage, ends ? ending_compute(half) : context_.compute) && !ends) return true;
    if (observer_ != nullptr && observer_->on_routing && !flow_.routing.experts.empty())
      observer_->on_routing(flow_.routing);
    halves_ = halves_.subspan(1);
    if (!completes_ && (halves_.empty() || !watches_from(half.end))) return false;
    leave(half);
    next_stage_ = half.end;
    return !halves_.empty();
  }

  Tensor run() {
    while (step()) {
    }
    return stream_;
  }

 private:
  [[nodiscard]] bool is_last(const Span& half) const { return &half == &block_.halves_.back(); }

  // Nothing that a gradient needs follows a plain half's last product.
  [[nodiscard]] ComputeContext ending_compute(const Span& half) const {
    ComputeContext ending = context_.compute;
    ending.only_records =
        compute_.only_records && is_last(half) && !half.result && !half.after && !half.joined;
    return ending;
  }

  [[nodiscard]] bool watches(size_t stage) const {
    return observer_ != nullptr && observer_->stages.contains(stage);
  }
  // Whether a stage from that one on shows the observer, or a port's watcher, anything.
  [[nodiscard]] bool watches_from(size_t first) const {
    const auto is_heard = [&](const Stage& stage) {
      return (stage.ports && (*stage.ports)[kKeys].watch) ||
             (stage.expert && observer_->on_routing);
    };
    return observer_->stages.lower_bound(first) != observer_->stages.end() ||
           std::any_of(block_.stages_.begin() + static_cast<int64_t>(first), block_.stages_.end(),
                       is_heard);
  }

  void enter(const Span& half, const Tensor& stream) {
    flow_.outputs.clear();
    if (const std::shared_ptr<Norm>& norm = block_.stages_[half.begin].norm) {
      flow_.input = (*norm)(context_.compute, stream);
    } else if (!block_.parallel_ || half.begin == 0) {
      flow_.input = stream;
    }
    flow_.input = shared(flow_.input);
  }

  // Adds the half's result to the residual stream. A projector's result replaces the stream.
  void leave(const Span& half) {
    Tensor result = half.result ? half.result(context_, flow_) : flow_.outputs.back();
    if (block_.projects_) {
      stream_ = result;
      return;
    }
    if (half.gate != 1) result = ops::scale(context_.compute, result, half.gate);
    if (block_.crosses_ && is_last(half))
      result = ops::scale(compute_.untaped(), result, from_first_image(context_.batch), {});
    if (half.after) result = (*half.after)(context_.compute, result);
    stream_ = ops::add(ending_compute(half), stream_, result);
    if (half.joined) stream_ = (*half.joined)(context_.compute, stream_);
  }

  // Among a stage's layers and its observer. A tape would keep the rounded copy to the end.
  [[nodiscard]] Tensor shared(const Tensor& input) const {
    return compute_.tape == nullptr ? compute_.backend.unchanging(input) : input;
  }

  // False if nothing more is needed.
  bool take_stage(size_t index, ComputeContext compute) {
    const Stage& stage = block_.stages_[index];
    // Of an expert's two stages, the second is the one that finishes.
    const bool second = stage.expert && stage.finish;
    const bool feeds_watched = stage.expert && !second && watches(index + 1);
    if (stage.expert) {
      const bool watched = watches(index) || feeds_watched;
      if (!second) context_.all_tokens = watched && observer_->all_tokens;
      if (!context_.all_tokens && flow_.routing.experts[*stage.expert].tokens.empty()) return true;
      if (!watched && !completes_) return true;
    }
    const Tensor input = stage.prepare ? shared(stage.prepare(context_, flow_)) : flow_.input;
    if (!input.defined()) return true;
    if (watches(index)) observer_->on_input(index, input);
    if (!completes_ && stage.expert && !feeds_watched) return true;
    if (!completes_ && !watches_from(index + 1)) return false;
    for (const Linear& linear : stage.linears) flow_.outputs.push_back(linear(compute, input));
    if (stage.finish) stage.finish(context_, flow_);
    return true;
  }

  const Block& block_;
  ComputeContext compute_;
  BlockContext context_;
  const Observer* observer_;
  bool completes_;
  std::span<const Span> halves_;  // Those that have not ended.
  size_t next_stage_ = 0;
  Tensor stream_;
  Flow flow_;
};

Block::Observation::Observation(const Block& block, Backend& backend, const Batch& batch,
                                const Observer& observer, const Leg* leg) {
  if (block.crosses_) {
    pictured_ = Pictured(backend, batch).batch;
    if (pictured_.segments.empty()) return;
  }
  run_ = std::make_unique<Run>(block, backend, block.crosses_ ? pictured_ : batch, &observer, leg,
                               false);
}

Block::Observation::~Observation() = default;

bool Block::Observation::step() {
  if (run_ && !run_->step()) run_.reset();
  return run_ != nullptr;
}

void Block::Observation::finish() {
  if (run_) std::exchange(run_, nullptr)->run();
}

Block::Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec, int64_t index)
    : parallel_(spec.parallel),
      projects_(spec.projector),
      crosses_(spec.crosses()),
      adds_extra_(spec.adds_extra) {
  if (spec.projector) {
    add(backend, parameters, spec.feeding, load_projector(backend, parameters, *spec.projector));
    return;
  }
  add(backend, parameters, spec.mixing,
      spec.attention ? load_attention(backend, parameters, *spec.attention, index)
                     : load_delta_net(backend, parameters, *spec.delta_net, index));
  add(backend, parameters, spec.feeding,
      spec.experts ? load_experts(backend, parameters, *spec.experts, spec.mlp)
                   : load_mlp(backend, parameters, *spec.mlp));
}

void Block::add(Backend& backend, const Parameters& parameters, const Wrapping& wrapping,
                Half half) {
  if (wrapping.before)
    half.stages[0].norm = std::make_shared<Norm>(parameters.norm(backend, *wrapping.before));
  halves_.push_back({stages_.size(), stages_.size() + half.stages.size(), std::move(half.result),
                     parameters.norm(backend, wrapping.after),
                     parameters.norm(backend, wrapping.joined),
                     wrapping.gate.empty() ? 1 : parameters.gate(backend, wrapping.gate)});
  for (Stage& stage : half.stages) stages_.push_back(std::move(stage));
}

std::vector<Block::Leg> Block::legs() const {
  std::vector<Leg> legs;
  for (int64_t i = 0; i < std::ssize(halves_); ++i) {
    const Span& half = halves_[i];
    const bool plain = !half.result && !half.after && !half.joined && half.gate == 1 && !crosses_ &&
                       !stages_[half.end - 1].linears.back().after;
    legs.push_back(
        {{i, i + 1}, {static_cast<int64_t>(half.begin), static_cast<int64_t>(half.end)}, plain});
  }
  if (!parallel_) return legs;
  return {{{0, std::ssize(halves_)}, {0, std::ssize(stages_)}, legs.back().ends_plainly}};
}

void Block::forward(ComputeContext compute, Batch& batch, const Observer* observer,
                    const Leg* leg) const {
  Backend& backend = compute.backend;
  if (!crosses_) {
    batch.hidden = Run(*this, compute, batch, observer, leg, true).run();
  } else if (const Pictured pictured(backend, batch); !pictured.rows.empty()) {
    batch.hidden = pictured.put_back(
        backend, batch.hidden, Run(*this, compute, pictured.batch, observer, leg, true).run());
  }
  if (!adds_extra_ || (leg != nullptr && leg->halves.end < std::ssize(halves_))) return;
  // In place, which leaves a gradient as it is.
  for_each_image(batch, [&](const ImageFeatures& seen, Interval rows, Interval own) {
    const Tensor hidden = batch.hidden.slice_rows(rows.begin, rows.end);
    const Tensor extra = seen.extras[*adds_extra_].slice_rows(own.begin, own.end);
    backend.add(hidden, backend.upload(extra), hidden);
  });
}

void Block::observe(Backend& backend, const Batch& batch, const Observer& observer,
                    const Leg* leg) const {
  Observation(*this, backend, batch, observer, leg).finish();
}

}  // namespace burnish
