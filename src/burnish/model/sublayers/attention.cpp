#include "model/sublayers/attention.h"

#include "model/layers/outline.h"

namespace burnish {
namespace {

constexpr const char* kChosenKeys = "chosen keys";

// Appends one row of `ends` to each head of each token.
Tensor lengthen_heads(ComputeContext compute, const Tensor& x, int64_t heads, const Tensor& ends) {
  const Tensor by_head = ops::contiguous(compute, x).reshape({ends.rows(), x.columns() / heads});
  const Tensor joined = ops::join_columns(compute, {by_head, ends});
  return joined.reshape({x.rows(), heads * joined.columns()});
}

// Computes the input of the output layer from the projections' outputs.
class Attention {
 public:
  Attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
            const std::shared_ptr<QkvHooks>& hooks)
      : spec_(spec),
        name_(spec.name()),
        shape_(spec.own_shape()),
        hooks_(hooks ? hooks : std::make_shared<QkvHooks>()),
        query_norm_(parameters.norm(backend, spec.query_norm)),
        key_norm_(parameters.norm(backend, spec.key_norm)),
        value_norm_(parameters.norm(backend, spec.value_norm)) {
    const Interval heads = spec.heads()[0];
    if (!spec.sinks.empty())
      sinks_ = parameters.tensor(backend, spec.sinks).slice_columns(heads.begin, heads.end);
  }

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    std::vector<Tensor> outputs = state.take(spec_.projections.size());
    for (size_t i = 0; spec_.clip > 0 && i < outputs.size(); ++i)
      outputs[i] = ops::activate(compute, {Activation::kClamp, spec_.clip}, outputs[i], {});
    const Tensor queries = (*hooks_)[kQueries](
        compute,
        scale_by_position(
            context, norm_and_rotate(context, pick(compute, outputs, spec_.queries), query_norm_)));
    const KvCache::Entry given = spec_.kv_source.empty() ? keys_and_values(context, state, outputs)
                                                         : received_keys_and_values(context);
    Tensor result = attend(context, queries, given, chosen_keys(context, state));
    if (!spec_.gates && !spec_.gate_layer) return result;
    return ops::gate_runs(compute, spec_.gate_activation,
                          spec_.gates ? pick(compute, outputs, *spec_.gates) : state.outputs[0],
                          result);
  }

 private:
  [[nodiscard]] KvCache::Entry keys_and_values(const BlockContext& context, SublayerState& state,
                                               const std::vector<Tensor>& outputs) const {
    const ComputeContext& compute = context.compute;
    Tensor keys = pick(compute, outputs, spec_.keys);
    if (spec_.mla && spec_.mla->down.outputs > spec_.mla->norm.width)
      keys = append_rope_keys(compute, keys, state.outputs.back());
    keys = (*hooks_)[kKeys](compute, norm_and_rotate(context, keys, key_norm_));
    Tensor values = pick(compute, outputs, spec_.values);
    if (value_norm_) values = (*value_norm_)(compute, values);
    if (spec_.value_scale != 1) values = ops::scale(compute, values, spec_.value_scale);
    values = (*hooks_)[kValues](compute, values);
    if (spec_.sends_kv) state.sent[name_] = ops::join_columns(compute, {keys, values});
    return {keys, values};
  }

  [[nodiscard]] KvCache::Entry received_keys_and_values(const BlockContext& context) const {
    const Tensor both = context.compute.backend.upload(context.batch.named.at(spec_.kv_source));
    const int64_t width = both.columns() / 2;
    return {both.slice_columns(0, width), both.slice_columns(width, 2 * width)};
  }

  // The result is undefined if no query has more keys than it may choose.
  [[nodiscard]] Tensor chosen_keys(const BlockContext& context, SublayerState& state) const {
    if (!spec_.choice || !spec_.choice->applies_to(context.batch)) return {};
    if (!spec_.indexer) return context.batch.named.at(kChosenKeys).host();
    if (spec_.sends_choice) state.sent[kChosenKeys] = state.chosen_keys;
    return state.chosen_keys;
  }

  [[nodiscard]] Tensor scale_by_position(const BlockContext& context, const Tensor& queries) const {
    const auto [beta, period, offset] = spec_.query_scaling;
    if (beta == 0) return queries;
    std::vector<float> factors;
    for (const Segment& segment : context.batch.segments) {
      for (int64_t i = 0; i < std::ssize(segment.ids); ++i) {
        const int64_t periods = (segment.position + i + offset) / period;
        factors.push_back(1 + beta * std::log1p(static_cast<float>(periods)));
      }
    }
    return ops::scale(context.compute, queries, factors, {});
  }

  // In MLA, the end of `latent` is the RoPE part of every head's key.
  [[nodiscard]] Tensor append_rope_keys(ComputeContext compute, const Tensor& keys,
                                        const Tensor& latent) const {
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < keys.rows(); ++token)
      tokens.insert(tokens.end(), shape_.heads, token);
    const Tensor end = latent.slice_columns(spec_.mla->norm.width, latent.columns());
    return lengthen_heads(compute, keys, shape_.heads, ops::gather_rows(compute, end, tokens));
  }

  [[nodiscard]] Tensor norm_and_rotate(const BlockContext& context, Tensor heads,
                                       const std::optional<Norm>& norm) const {
    if (norm) heads = (*norm)(context.compute, heads);
    return spec_.rotary ? (*spec_.rotary)(context, heads) : heads;
  }

  // `chosen` has the segment's rows, or is undefined.
  void add_spans(const Segment& segment, const KvCache::Entry& visible, const Tensor& chosen,
                 std::vector<ops::AttentionSpan>& spans) const {
    const int64_t last = segment.position + std::ssize(segment.ids);
    int64_t done = segment.position;
    const auto add_up_to = [&](int64_t end, bool bidirectional) {
      if (end == done) return;
      const auto [keys, values] =
          visible.rows({spec_.chunk > 0 ? done - done % spec_.chunk : 0, end});
      spans.push_back({end - std::exchange(done, end), keys, values, bidirectional});
    };
    for (const ImageFeatures& image :
         spec_.bidirectional_images ? segment.image_features() : std::span<const ImageFeatures>()) {
      const Interval own = segment.overlap(image.image.tokens);
      add_up_to(own.begin, false);
      add_up_to(own.end, true);
    }
    while (spec_.chunk > 0 && done < last)
      add_up_to(std::min(last, (done / spec_.chunk + 1) * spec_.chunk), false);
    if (chosen.defined()) add_up_to(segment.overlap({0, spec_.choice->keys()}).end, false);
    const int64_t dense_rows = done - segment.position;
    add_up_to(last, false);
    if (chosen.defined() && dense_rows < chosen.rows())
      spans.back().chosen = {chosen.slice_rows(dense_rows, chosen.rows()), spec_.choice->sets,
                             spec_.choice->block};
  }

  // The kernel takes one head size, so values that are narrower than keys are padded.
  [[nodiscard]] Tensor attend(const BlockContext& context, const Tensor& queries,
                              KvCache::Entry given, const Tensor& chosen) const {
    const ComputeContext& compute = context.compute;
    Tensor& values = given.values;
    const int64_t value_dim = values.columns() / shape_.kv_heads;
    if (value_dim < shape_.head_dim) {
      const Shape padding = {values.rows() * shape_.kv_heads, shape_.head_dim - value_dim};
      values = lengthen_heads(compute, values, shape_.kv_heads,
                              ops::zeros(compute.backend, DType::kF32, padding));
    }
    std::vector<ops::AttentionSpan> spans;
    for (const auto& [count, attended] :
         spec_.scope == Scope::kWindow ? context.batch.windows : context.batch.whole)
      spans.push_back({count, given.rows(attended).keys, given.rows(attended).values, true});
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      KvCache::Entry visible = given.rows(rows);
      if (segment.cache != nullptr)
        visible = segment.cache->extend(compute.untaped(),
                                        spec_.kv_source.empty() ? name_ : spec_.kv_source,
                                        segment.position, visible);
      add_spans(segment, visible,
                chosen.defined() ? chosen.slice_rows(rows.begin, rows.end) : chosen, spans);
    }
    const Tensor result = ops::attention(compute, shape_, queries, spans, sinks_);
    return pick(compute, {&result, 1}, {0, 0, value_dim, shape_.heads, shape_.head_dim});
  }

  const AttentionSpec& spec_;
  std::string name_;
  AttentionShape shape_;  // Counts only this rank's heads.
  std::shared_ptr<QkvHooks> hooks_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  std::optional<Norm> value_norm_;
  Tensor sinks_;
};

}  // namespace

AttentionShape AttentionSpec::own_shape() const {
  AttentionShape own = shape;
  own.heads = heads()[0].size();
  own.kv_heads = heads()[1].size();
  return own;
}

void AttentionSpec::outline_mla(Outline& outline) const {
  const std::vector<LinearSpec> downs = present<LinearSpec>({mla->query_down, mla->down});
  const size_t first = gate_layer ? 1 : 0;  // The index of the output of `downs[0]`.
  outline.read_input(downs);
  if (indexer) {
    indexer->outline(outline, *choice, mla->query_norm, first);
    outline.read_same_norm(projections[0]);
  } else if (mla->query_down) {
    outline.read_norm(mla->query_norm, projections[0], first);
  } else {
    outline.read_input({projections[0]});
  }
  outline.read_norm(mla->norm, projections[1], first + downs.size() - 1);
}

void AttentionSpec::outline(Outline& outline) const {
  if (gate_layer) outline.read_input({*gate_layer});
  if (mla) {
    outline_mla(outline);
  } else {
    if (indexer) indexer->outline(outline, *choice);
    outline.read_input(projections);
  }
  StageOutline& last = outline_output(outline, mla ? 0 : values.linear);
  if (scope == Scope::kCausal && kv_source.empty()) last.spec.qkv = QkvSpec{name(), shape, heads()};
  last.load = [this](Backend& backend, const Parameters& parameters, Stage& stage) {
    stage.prepare = Attention(backend, parameters, *this, stage.hooks);
  };
}

StageOutline& AttentionSpec::outline_output(Outline& outline, size_t value_layer) const {
  for (const NormSpec& norm : present({query_norm, key_norm})) {
    if (norm.has_weights()) outline.norms.push_back(norm);
  }
  if (!sinks.empty()) outline.add_tensor(sinks, {shape.heads});
  Columns source = values;
  source.linear = value_layer;
  // Scales cannot pass through clamping or a norm, nor be folded into another block's values.
  if (clip == 0 && !value_norm && kv_source.empty())
    outline.fold_into(source, shape.heads / shape.kv_heads, values.width() / shape.kv_heads);
  return outline.write_output(output);
}

SublayerCost AttentionSpec::cost(int64_t length) const {
  const auto visible = [&](int64_t tokens) {
    const int64_t limit = std::max(shape.window, chunk);
    return shape.head_dim * (limit > 0 ? std::min(tokens, limit) : tokens);
  };
  return {.active_weights = weight_count(projections) +
                            weight_count(present<LinearSpec>({gate_layer, output})) +
                            (indexer ? indexer->weights() : 0),
          .prefill_keys = shape.heads * visible(scope == Scope::kImage ? length : length / 2),
          .decode_keys = shape.kv_heads * visible(length),
          .cache_floats = kv_source.empty() ? 2 * length * heads()[1].size() * shape.head_dim : 0};
}

NamedWidths AttentionSpec::received() const {
  if (!kv_source.empty()) return {{kv_source, 2 * heads()[1].size() * shape.head_dim}};
  if (choice && !indexer) return {{kChosenKeys, choice->indices()}};
  return {};
}

bool AttentionSpec::can_shard(int64_t rank_count) const {
  return shape.heads % rank_count == 0 &&
         (shape.kv_heads % rank_count == 0 || rank_count % shape.kv_heads == 0);
}

std::shared_ptr<SublayerKind> AttentionSpec::shard(const Ranks& ranks) const {
  return keep_own_heads(std::make_shared<AttentionSpec>(*this), ranks);
}

std::shared_ptr<SublayerKind> AttentionSpec::keep_own_heads(std::shared_ptr<AttentionSpec> copy,
                                                            const Ranks& ranks) {
  AttentionShape& shape = copy->shape;
  // A norm across the heads needs them all.
  if (copy->query_norm && copy->query_norm->width != shape.head_dim) return nullptr;
  if (copy->choice && copy->choice->sets > 1) return nullptr;
  const Interval heads = ranks.share_of(shape.heads);
  // With fewer KV heads than ranks, several ranks hold the same one.
  const int64_t sharing = shape.heads / shape.kv_heads;
  const Interval kv_heads = {heads.begin / sharing, ceil_div(heads.end, sharing)};
  copy->queries.shard(copy->projections, heads, shape.heads);
  if (copy->gates) copy->gates->shard(copy->projections, heads, shape.heads);
  if (auto& layer = copy->gate_layer) layer->cut.rows = {heads.times(layer->outputs / shape.heads)};
  const bool values_are_keys =
      copy->values.linear == copy->keys.linear && copy->values.start == copy->keys.start;
  copy->keys.shard(copy->projections, kv_heads, shape.kv_heads);
  if (values_are_keys) {
    copy->values = copy->keys;
  } else {
    copy->values.shard(copy->projections, kv_heads, shape.kv_heads);
  }
  copy->output.cut.columns = heads.times(copy->output.inputs / shape.heads);
  copy->own_heads_ = {heads, kv_heads};
  if (!shape.biases.empty())
    shape.biases =
        std::vector(shape.biases.begin() + heads.begin, shape.biases.begin() + heads.end);
  return copy;
}

void AttentionSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add(projections, output);
  if (gate_layer) layout.splits[gate_layer->name] = {TensorParallelLayout::kOutputs};
  layout.heads.emplace(shape.heads, shape.kv_heads);
  for (const size_t index : {keys.linear, values.linear}) {
    if (index != queries.linear)
      layout.splits[projections[index].name] = {TensorParallelLayout::kKvHeads, shape.kv_heads};
  }
}

}  // namespace burnish
