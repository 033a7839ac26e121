// Mllama's attention from text to images. Every segment of the batch has some.

#include "model/layers/stage.h"

namespace burnish {
namespace {

// Later segments find the images' keys in the cache.
bool projects(const Segment& segment) { return segment.position == 0; }

// The real tiles of all its images, and then their padding tiles.
std::vector<Tensor> states_of(const Segment& segment) {
  std::vector<Tensor> states;
  for (const ImageFeatures& seen : segment.seen()) states.push_back(seen.features);
  for (const ImageFeatures& seen : segment.seen())
    states.insert(states.end(), seen.extras.begin(), seen.extras.end());
  return states;
}

Tensor image_states(const BlockContext& context, Flow& /*flow*/) {
  std::vector<Tensor> parts;
  for (const Segment& segment : context.batch.segments) {
    if (!projects(segment)) continue;
    for (const Tensor& states : states_of(segment))
      parts.push_back(context.compute.backend.upload(states));
  }
  return parts.empty() ? Tensor() : ops::join_rows(context.compute.backend, parts);
}

// A token sees the last image before it, with any that directly precede that one. As in
// transformers, those before the first image see all the keys.
std::vector<View> views_of(const Segment& segment, int64_t key_count) {
  const std::span<const ImageFeatures> images = segment.seen();
  std::vector<View> views = {
      {segment.overlap({0, images[0].image.tokens.begin}).size(), {0, key_count}}};
  Interval keys;
  for (size_t i = 0; i < images.size(); ++i) {
    const int64_t token = images[i].image.tokens.begin;
    if (i == 0 || images[i - 1].image.tokens.end < token) keys.begin = keys.end;
    keys.end += images[i].features.rows();
    const int64_t end = i + 1 < images.size() ? images[i + 1].image.tokens.begin : INT64_MAX;
    views.push_back({segment.overlap({token, end}).size(), keys});
  }
  std::erase_if(views, [](const View& view) { return view.queries == 0; });
  return views;
}

class CrossAttention {
 public:
  CrossAttention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
                 int64_t block)
      : spec_(spec),
        block_(block),
        query_norm_(parameters.norm(backend, *spec.query_norm)),
        key_norm_(parameters.norm(backend, *spec.key_norm)) {}

  Tensor operator()(const BlockContext& context, Flow& flow) const {
    Backend& backend = context.compute.untaped();
    const std::vector<Tensor> outputs = flow.take(flow.outputs.size());
    KvCache::Entry fresh;
    if (outputs.size() > 1)
      fresh = {key_norm_(backend, pick(backend, outputs, spec_.keys)),
               pick(backend, outputs, spec_.values)};
    std::vector<ops::AttentionSpan> spans;
    int64_t row = 0;
    for (const Segment& segment : context.batch.segments) {
      KvCache::Entry uncached;
      KvCache::Entry& own = segment.cache != nullptr ? segment.cache->of_images(block_) : uncached;
      if (projects(segment)) {
        const int64_t first = row;
        for (const Tensor& states : states_of(segment)) row += states.rows();
        own = fresh.rows({first, row});
      }
      for (const auto& [queries, seen] : views_of(segment, own.keys.rows())) {
        const auto [keys, values] = own.rows(seen);
        spans.push_back({queries, keys, values, true});
      }
    }
    return ops::attention(backend, spec_.own_shape(),
                          query_norm_(backend, pick(backend, outputs, spec_.queries)), spans);
  }

 private:
  AttentionSpec spec_;
  int64_t block_;
  Norm query_norm_;
  Norm key_norm_;
};

}  // namespace

Half load_cross_attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
                          int64_t block) {
  const std::vector<Linear> projections = parameters.linears(backend, spec.projections);
  return {{{.linears = {projections[0]}},
           {image_states, {projections[1], projections[2]}},
           {CrossAttention(backend, parameters, spec, block),
            {parameters.linear(backend, spec.output)}}}};
}

}  // namespace burnish
