#include "model/sublayers/attention.h"

#include "model/layers/outline.h"

namespace burnish {
namespace {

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
        key_norm_(parameters.norm(backend, spec.key_norm)) {
    const Interval heads = spec.heads()[0];
    if (spec.sinks)
      sinks_ = parameters.tensor(backend, name_ + ".sinks").slice_columns(heads.begin, heads.end);
  }

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    std::vector<Tensor> outputs = state.take(spec_.projections.size());
    for (size_t i = 0; spec_.clip > 0 && i < outputs.size(); ++i)
      outputs[i] = ops::activate(compute, {Activation::kClamp, spec_.clip}, outputs[i], {});
    Tensor keys = pick(compute, outputs, spec_.keys);
    if (spec_.mla) keys = append_rope_keys(compute, keys, state.outputs.back());
    const QkvHooks& hooks = *hooks_;
    const Tensor queries = hooks[kQueries](
        compute, norm_and_rotate(context, pick(compute, outputs, spec_.queries), query_norm_));
    keys = hooks[kKeys](compute, norm_and_rotate(context, keys, key_norm_));
    Tensor result = attend(context, queries, keys,
                           hooks[kValues](compute, pick(compute, outputs, spec_.values)));
    if (!spec_.gates) return result;
    return ops::activate(compute, Activation::kSigmoid, pick(compute, outputs, *spec_.gates),
                         result);
  }

 private:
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
    if (!spec_.rotary) return heads;
    const auto& [table, shape] = *spec_.rotary;
    return ops::rotate(context.compute, shape, heads,
                       context.batch.rotation.slice_columns(table.begin, table.end));
  }

  void add_spans(const Segment& segment, const KvCache::Entry& visible,
                 std::vector<ops::AttentionSpan>& spans) const {
    int64_t done = segment.position;
    const auto add_up_to = [&](int64_t end, bool bidirectional) {
      if (end == done) return;
      const auto [keys, values] = visible.rows({0, end});
      spans.push_back({end - std::exchange(done, end), keys, values, bidirectional});
    };
    for (const ImageFeatures& image :
         spec_.bidirectional_images ? segment.image_features() : std::span<const ImageFeatures>()) {
      const Interval own = segment.overlap(image.image.tokens);
      add_up_to(own.begin, false);
      add_up_to(own.end, true);
    }
    add_up_to(segment.position + std::ssize(segment.ids), false);
  }

  // The kernel takes one head size, so values that are narrower than keys are padded.
  [[nodiscard]] Tensor attend(const BlockContext& context, const Tensor& queries,
                              const Tensor& keys, Tensor values) const {
    const ComputeContext& compute = context.compute;
    const int64_t value_dim = values.columns() / shape_.kv_heads;
    if (value_dim < shape_.head_dim) {
      const Shape padding = {values.rows() * shape_.kv_heads, shape_.head_dim - value_dim};
      values = lengthen_heads(compute, values, shape_.kv_heads,
                              ops::zeros(compute.backend, DType::kF32, padding));
    }
    const KvCache::Entry given{keys, values};
    std::vector<ops::AttentionSpan> spans;
    for (const auto& [count, attended] :
         spec_.scope == Scope::kWindow ? context.batch.windows : context.batch.whole)
      spans.push_back({count, given.rows(attended).keys, given.rows(attended).values, true});
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      KvCache::Entry visible = given.rows(rows);
      if (segment.cache != nullptr)
        visible = segment.cache->extend(compute.untaped(), name_, segment.position, visible);
      add_spans(segment, visible, spans);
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
  Tensor sinks_;
};

// Declares an up-projection of MLA. It normalises and reads the start of an earlier `output`.
void outline_up_projection(Outline& outline, const NormSpec& norm, const LinearSpec& linear,
                           size_t output) {
  outline.read_norm(norm, linear).load = [output](Backend&, const Parameters&, Stage& stage) {
    stage.prepare = [output, loaded = stage.norm](const BlockContext& context,
                                                  SublayerState& state) {
      return (*loaded)(context.compute,
                       state.outputs[output].slice_columns(0, loaded->gain.columns()));
    };
  };
}

}  // namespace

AttentionShape AttentionSpec::own_shape() const {
  AttentionShape own = shape;
  own.heads = heads()[0].size();
  own.kv_heads = heads()[1].size();
  return own;
}

void AttentionSpec::outline(Outline& outline) const {
  if (mla) {
    const std::vector<LinearSpec> downs = present<LinearSpec>({mla->query_down, mla->down});
    outline.read_input(downs);
    if (mla->query_down) {
      outline_up_projection(outline, mla->query_norm, projections[0], 0);
    } else {
      outline.read_input({projections[0]});
    }
    outline_up_projection(outline, mla->norm, projections[1], downs.size() - 1);
  } else {
    outline.read_input(projections);
  }
  StageOutline& last = outline_output(outline, mla ? 0 : values.linear);
  if (scope == Scope::kCausal) last.spec.qkv = QkvSpec{name(), shape, heads()};
  last.load = [this](Backend& backend, const Parameters& parameters, Stage& stage) {
    stage.prepare = Attention(backend, parameters, *this, stage.hooks);
  };
}

StageOutline& AttentionSpec::outline_output(Outline& outline, size_t value_layer) const {
  for (const NormSpec& norm : present({query_norm, key_norm})) outline.norms.push_back(norm);
  if (sinks) outline.add_tensor(name() + ".sinks", {shape.heads});
  Columns source = values;
  source.linear = value_layer;
  // Scaling the values would change which of them are clamped.
  if (clip == 0)
    outline.fold_into(source, shape.heads / shape.kv_heads, values.width() / shape.kv_heads);
  return outline.write_output(output);
}

SublayerCost AttentionSpec::cost(int64_t length) const {
  const auto visible = [&](int64_t tokens) {
    return shape.head_dim * (shape.window > 0 ? std::min(tokens, shape.window) : tokens);
  };
  return {.active_weights = weight_count(projections) + output.inputs * output.outputs,
          .prefill_keys = shape.heads * visible(scope == Scope::kImage ? length : length / 2),
          .decode_keys = shape.kv_heads * visible(length),
          .cache_floats = 2 * length * heads()[1].size() * shape.head_dim};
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
  const Interval heads = ranks.share_of(shape.heads);
  // With fewer KV heads than ranks, several ranks hold the same one.
  const int64_t sharing = shape.heads / shape.kv_heads;
  const Interval kv_heads = {heads.begin / sharing, ceil_div(heads.end, sharing)};
  copy->queries.shard(copy->projections, heads, shape.heads);
  if (copy->gates) copy->gates->shard(copy->projections, heads, shape.heads);
  copy->keys.shard(copy->projections, kv_heads, shape.kv_heads);
  copy->values.shard(copy->projections, kv_heads, shape.kv_heads);
  copy->output.cut.columns = heads.times(copy->output.inputs / shape.heads);
  copy->own_heads_ = {heads, kv_heads};
  if (!shape.biases.empty())
    shape.biases =
        std::vector(shape.biases.begin() + heads.begin, shape.biases.begin() + heads.end);
  return copy;
}

void AttentionSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add(projections, output);
  layout.heads.emplace(shape.heads, shape.kv_heads);
  for (const size_t index : {keys.linear, values.linear}) {
    if (index != queries.linear)
      layout.splits[projections[index].name] = {TensorParallelLayout::kKvHeads, shape.kv_heads};
  }
}

}  // namespace burnish
