#include "model/layers/stage.h"

namespace burnish {
namespace {

// A row for each head of each token.
Tensor by_heads(ComputeContext compute, const Tensor& x, int64_t heads) {
  return ops::contiguous(compute, x).reshape({x.rows() * heads, x.columns() / heads});
}

// Appends a row of `ends` to each head.
Tensor lengthen_heads(ComputeContext compute, const Tensor& x, int64_t heads, const Tensor& ends) {
  const Tensor joined = ops::join_columns(compute, {by_heads(compute, x, heads), ends});
  return joined.reshape({x.rows(), heads * joined.columns()});
}

// From the projections' outputs to the input of the output layer.
class Attention {
 public:
  Attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
            int64_t block)
      : spec_(spec),
        shape_(spec.own_shape()),
        block_(block),
        ports_(std::make_shared<HeadPorts>(parameters.ports(backend, spec))),
        query_norm_(parameters.norm(backend, spec.query_norm)),
        key_norm_(parameters.norm(backend, spec.key_norm)) {
    const Interval heads = spec.heads()[0];
    if (spec.sinks)
      sinks_ =
          parameters.tensor(backend, spec.name() + ".sinks").slice_columns(heads.begin, heads.end);
  }

  [[nodiscard]] const std::shared_ptr<HeadPorts>& ports() const { return ports_; }

  Tensor operator()(const BlockContext& context, Flow& flow) const {
    const ComputeContext& compute = context.compute;
    std::vector<Tensor> outputs = flow.take(spec_.projections.size());
    for (size_t i = 0; spec_.clip > 0 && i < outputs.size(); ++i)
      outputs[i] = ops::activate(compute, {Activation::kClamp, spec_.clip}, outputs[i], {});
    Tensor keys = pick(compute, outputs, spec_.keys);
    if (spec_.latent) keys = with_shared_end(compute, keys, flow.outputs.back());
    const HeadPorts& ports = *ports_;
    const Tensor queries = ports[kQueries](
        compute, place(context, pick(compute, outputs, spec_.queries), query_norm_));
    keys = ports[kKeys](compute, place(context, keys, key_norm_));
    Tensor result = attend(context, queries, keys,
                           ports[kValues](compute, pick(compute, outputs, spec_.values)));
    if (!spec_.gates) return result;
    return ops::activate(compute, Activation::kSigmoid, pick(compute, outputs, *spec_.gates),
                         result);
  }

 private:
  [[nodiscard]] Tensor with_shared_end(ComputeContext compute, const Tensor& keys,
                                       const Tensor& latent) const {
    std::vector<int32_t> tokens;
    for (int32_t token = 0; token < keys.rows(); ++token)
      tokens.insert(tokens.end(), shape_.heads, token);
    const Tensor end = latent.slice_columns(spec_.latent->norm.width, latent.columns());
    return lengthen_heads(compute, keys, shape_.heads, ops::gather_rows(compute, end, tokens));
  }

  [[nodiscard]] Tensor place(const BlockContext& context, Tensor heads,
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
    const auto add_up_to = [&](int64_t end, bool open) {
      if (end == done) return;
      const auto [keys, values] = visible.rows({0, end});
      spans.push_back({end - std::exchange(done, end), keys, values, open});
    };
    for (const ImageFeatures& seen :
         spec_.opens_images ? segment.seen() : std::span<const ImageFeatures>()) {
      const Interval own = segment.overlap(seen.image.tokens);
      add_up_to(own.begin, false);
      add_up_to(own.end, true);
    }
    add_up_to(segment.position + std::ssize(segment.ids), false);
  }

  // The kernel has one size of head, so narrower values are padded.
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
    for (const auto& [count, seen] :
         spec_.scope == Scope::kWindow ? context.batch.windows : context.batch.whole)
      spans.push_back({count, given.rows(seen).keys, given.rows(seen).values, true});
    int64_t row = 0;
    for (const Segment& segment : context.batch.segments) {
      KvCache::Entry visible = given.rows({row, row + std::ssize(segment.ids)});
      if (segment.cache != nullptr)
        visible = segment.cache->extend(compute.untaped(), block_, segment.position, visible);
      add_spans(segment, visible, spans);
      row += std::ssize(segment.ids);
    }
    const Tensor result = ops::attention(compute, shape_, queries, spans, sinks_);
    return pick(compute, {&result, 1}, {0, 0, value_dim, shape_.heads, shape_.head_dim});
  }

  AttentionSpec spec_;
  AttentionShape shape_;  // Of this rank's heads.
  int64_t block_;
  std::shared_ptr<HeadPorts> ports_;
  std::optional<Norm> query_norm_;
  std::optional<Norm> key_norm_;
  Tensor sinks_;
};

// Projects the normalised start of one of the outputs so far.
Stage expanding_stage(Norm given, size_t output, Linear linear) {
  const auto norm = std::make_shared<Norm>(std::move(given));
  const auto prepare = [norm, output](const BlockContext& context, Flow& flow) {
    return (*norm)(context.compute, flow.outputs[output].slice_columns(0, norm->gain.columns()));
  };
  return {.prepare = prepare, .linears = {std::move(linear)}, .norm = norm};
}

}  // namespace

Half load_attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
                    int64_t block) {
  if (spec.scope == Scope::kAcross) return load_cross_attention(backend, parameters, spec, block);
  std::vector<Linear> projections = parameters.linears(backend, spec.projections);
  std::vector<Stage> stages;
  if (const std::optional<LatentSpec>& latent = spec.latent) {
    const std::vector<LinearSpec> downs = present<LinearSpec>({latent->query_down, latent->down});
    stages = {
        Stage{.linears = parameters.linears(backend, downs)},
        latent->query_down
            ? expanding_stage(parameters.norm(backend, latent->query_norm), 0, projections[0])
            : Stage{.linears = {projections[0]}},
        expanding_stage(parameters.norm(backend, latent->norm), downs.size() - 1, projections[1])};
  } else {
    stages = {{.linears = std::move(projections)}};
  }
  const Attention attention(backend, parameters, spec, block);
  stages.push_back({.prepare = attention,
                    .linears = {parameters.linear(backend, spec.output)},
                    .ports = spec.scope == Scope::kEarlier ? attention.ports() : nullptr});
  return {stages};
}

}  // namespace burnish
