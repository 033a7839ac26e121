#include "model/sharding.h"

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

bool can_shard(const DecoderSpec& spec, int64_t rank_count) {
  for (const BlockSpec& block : spec.blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) {
      if (!sublayer.kind->can_shard(rank_count)) return false;
    }
  }
  return spec.vocabulary >= rank_count;
}

}  // namespace

DecoderSpec shard(DecoderSpec spec, const Ranks& ranks) {
  if (!can_shard(spec, ranks.count())) {
    std::vector<std::string> counts;
    for (int64_t count = 1; count <= Ranks::kMaxCount; ++count) {
      if (can_shard(spec, count)) counts.push_back(std::to_string(count));
    }
    throw InputError("{} ranks do not divide this model's heads. The counts that do are {}.",
                     ranks.count(), list_of(counts, SIZE_MAX));
  }
  for (BlockSpec& block : spec.blocks) {
    for (SublayerSpec& sublayer : block.sublayers) {
      if (auto own = sublayer.kind->shard(ranks)) sublayer.kind = std::move(own);
    }
  }
  spec.head.cut.rows = {ranks.share_of(spec.vocabulary)};
  return spec;
}

}  // namespace burnish
