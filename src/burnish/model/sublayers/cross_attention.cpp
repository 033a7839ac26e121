#include "model/sublayers/cross_attention.h"

#include "model/layers/outline.h"

namespace burnish {
namespace {

// Only a sample's first segment computes the images' keys. Later ones find them in the cache.
bool computes_keys(const Segment& segment) { return segment.position == 0; }

// Returns the features of the real tiles of the segment's images, and then of the padding tiles.
std::vector<Tensor> states_of(const Segment& segment) {
  auto states = map_to_vector(segment.image_features(), &ImageFeatures::features);
  for (const ImageFeatures& image : segment.image_features()) {
    for (const auto& padding : image.named) states.push_back(padding.second);
  }
  return states;
}

Tensor image_states(const BlockContext& context, SublayerState& /*state*/) {
  std::vector<Tensor> parts;
  for (const Segment& segment : context.batch.segments) {
    if (!computes_keys(segment)) continue;
    for (const Tensor& states : states_of(segment))
      parts.push_back(context.compute.backend.upload(states));
  }
  return parts.empty() ? Tensor() : ops::join_rows(context.compute.backend, parts);
}

// A token attends to the last image before it, and to any images that directly precede that one.
// As in transformers, the tokens before the first image attend to all the keys.
std::vector<MaskSpan> mask_of(const Segment& segment, int64_t key_count) {
  const std::span<const ImageFeatures> images = segment.image_features();
  std::vector<MaskSpan> mask = {
      {segment.overlap({0, images[0].image.tokens.begin}).size(), {0, key_count}}};
  Interval keys;
  for (size_t i = 0; i < images.size(); ++i) {
    const int64_t token = images[i].image.tokens.begin;
    if (i == 0 || images[i - 1].image.tokens.end < token) keys.begin = keys.end;
    keys.end += images[i].features.rows();
    const int64_t end = i + 1 < images.size() ? images[i + 1].image.tokens.begin : INT64_MAX;
    mask.push_back({segment.overlap({token, end}).size(), keys});
  }
  std::erase_if(mask, [](const MaskSpan& span) { return span.queries == 0; });
  return mask;
}

class CrossAttention {
 public:
  CrossAttention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec)
      : spec_(spec),
        name_(spec.name()),
        query_norm_(parameters.norm(backend, *spec.query_norm)),
        key_norm_(parameters.norm(backend, *spec.key_norm)) {}

  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    Backend& backend = context.compute.untaped();
    const std::vector<Tensor> outputs = state.take(state.outputs.size());
    KvCache::Entry fresh;
    if (outputs.size() > 1)
      fresh = {key_norm_(backend, pick(backend, outputs, spec_.keys)),
               pick(backend, outputs, spec_.values)};
    std::vector<ops::AttentionSpan> spans;
    int64_t row = 0;
    for (const Segment& segment : context.batch.segments) {
      KvCache::Entry uncached;
      KvCache::Entry& own = segment.cache != nullptr ? segment.cache->fixed(name_) : uncached;
      if (computes_keys(segment)) {
        const int64_t first = row;
        for (const Tensor& states : states_of(segment)) row += states.rows();
        own = fresh.rows({first, row});
      }
      for (const auto& [queries, attended] : mask_of(segment, own.keys.rows())) {
        const auto [keys, values] = own.rows(attended);
        spans.push_back({queries, keys, values, true});
      }
    }
    return ops::attention(backend, spec_.own_shape(),
                          query_norm_(backend, pick(backend, outputs, spec_.queries)), spans);
  }

 private:
  const AttentionSpec& spec_;
  std::string name_;
  Norm query_norm_;
  Norm key_norm_;
};

}  // namespace

void CrossAttentionSpec::outline(Outline& outline) const {
  outline.read_input({projections[0]});
  outline.add_stage({projections[1], projections[2]}).forward.prepare = image_states;
  outline_output(outline, 1).load = [this](Backend& backend, const Parameters& parameters,
                                           Stage& stage) {
    stage.prepare = CrossAttention(backend, parameters, *this);
  };
}

}  // namespace burnish
