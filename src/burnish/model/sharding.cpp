#include "model/sharding.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

// Its outputs become the next ones of their layer, however they lay among the others.
void take(std::vector<LinearSpec>& layers, Columns& columns, Interval own) {
  Intervals& rows = layers[columns.linear].cut.rows;
  int64_t start = 0;
  for (const Interval run : rows) start += run.size();
  for (const Interval run : columns.places(own)) rows.push_back(run);
  columns = {columns.linear, start, own.size()};
}

// Those of some of its `all` heads.
void take_heads(std::vector<LinearSpec>& layers, Columns& columns, Interval heads, int64_t all) {
  take(layers, columns, heads.times(columns.width() / all));
}

// Cut on the edges of groups where there are enough, so that no rank holds more than it uses.
Interval share_of_width(const Ranks& ranks, int64_t width) {
  int64_t unit = std::gcd<int64_t>(width, 128);
  while (unit > 1 && width / unit < 4 * int64_t{ranks.count()}) unit /= 2;
  return ranks.share_of(width / unit).times(unit);
}

// A norm across the heads needs them all, so such attention is replicated.
bool is_divided(const AttentionSpec& attention) {
  return !attention.query_norm || attention.query_norm->width == attention.shape.head_dim;
}

void shard(AttentionSpec& attention, const Ranks& ranks) {
  if (!is_divided(attention)) return;
  AttentionShape& shape = attention.shape;
  const Interval heads = ranks.share_of(shape.heads);
  // With fewer key heads than ranks, several ranks hold the same one.
  const int64_t sharing = shape.heads / shape.kv_heads;
  const Interval kv_heads = {heads.begin / sharing, ceil_div(heads.end, sharing)};
  take_heads(attention.projections, attention.queries, heads, shape.heads);
  if (attention.gates) take_heads(attention.projections, *attention.gates, heads, shape.heads);
  take_heads(attention.projections, attention.keys, kv_heads, shape.kv_heads);
  take_heads(attention.projections, attention.values, kv_heads, shape.kv_heads);
  attention.output.cut.columns = heads.times(attention.output.inputs / shape.heads);
  attention.own_heads = {heads, kv_heads};
  if (!shape.biases.empty())
    shape.biases =
        std::vector(shape.biases.begin() + heads.begin, shape.biases.begin() + heads.end);
}

void shard(DeltaNetSpec& net, const Ranks& ranks) {
  const int64_t all = net.shape.key_heads;
  const Interval own = ranks.share_of(all);
  net.channels.clear();
  int64_t start = 0;
  for (const Columns& columns : {net.queries, net.keys, net.values}) {
    const Interval run = own.times(columns.width() / all);
    net.channels.push_back({start + run.begin, start + run.end});
    start += columns.width();
  }
  for (Columns* columns : {&net.queries, &net.keys, &net.values, &net.gates})
    take_heads(net.projections, *columns, own, all);
  for (Columns* columns : {&net.strengths, &net.decays})
    take_heads(net.controls, *columns, own, all);
  net.output.cut.columns = own.times(net.output.inputs / all);
  net.heads = own.times(net.shape.value_heads / all);
  net.shape.key_heads = own.size();
  net.shape.value_heads = net.heads.size();
}

void shard(MlpSpec& mlp, const Ranks& ranks) {
  const Interval own = share_of_width(ranks, mlp.output.inputs);
  take(mlp.projections, mlp.gate, own);
  if (mlp.up) take(mlp.projections, *mlp.up, own);
  mlp.output.cut.columns = own;
}

void shard(ExpertsSpec& experts, const Ranks& ranks) {
  const Interval own = ranks.share_of(std::ssize(experts.experts));
  experts.experts =
      std::vector(experts.experts.begin() + own.begin, experts.experts.begin() + own.end);
  experts.first = own.begin;
}

bool suits(const DecoderSpec& spec, int64_t count) {
  const auto suits_block = [&](const BlockSpec& block) {
    if (block.mlp && block.mlp->output.inputs < count) return false;
    if (block.delta_net) return block.delta_net->shape.key_heads % count == 0;
    const AttentionShape& shape = block.attention->shape;
    return shape.heads % count == 0 && (shape.kv_heads % count == 0 || count % shape.kv_heads == 0);
  };
  return spec.vocabulary >= count &&
         std::all_of(spec.blocks.begin(), spec.blocks.end(), suits_block);
}

}  // namespace

DecoderSpec shard(DecoderSpec spec, const Ranks& ranks) {
  if (!suits(spec, ranks.count())) {
    std::vector<std::string> counts;
    for (int64_t count = 1; count <= Ranks::kMaxCount; ++count) {
      if (suits(spec, count)) counts.push_back(std::to_string(count));
    }
    throw InputError("{} ranks do not divide this model's heads. The counts that do are {}.",
                     ranks.count(), list_of(counts, SIZE_MAX));
  }
  for (BlockSpec& block : spec.blocks) {
    if (block.attention) shard(*block.attention, ranks);
    if (block.delta_net) shard(*block.delta_net, ranks);
    if (block.mlp) shard(*block.mlp, ranks);
    if (block.experts) shard(*block.experts, ranks);
  }
  spec.head.cut.rows = {ranks.share_of(spec.vocabulary)};
  return spec;
}

}  // namespace burnish
