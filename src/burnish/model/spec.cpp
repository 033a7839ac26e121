#include "model/spec.h"

#include <algorithm>

namespace burnish {

int64_t DecoderSpec::rotation_width() const {
  int64_t total = 0;
  for (const Rope& rope : ropes) total += rope.width();
  return total;
}

const BlockSpec& DecoderSpec::largest_block() const {
  std::vector<int64_t> counts;
  for (const BlockSpec& block : blocks) counts.push_back(weight_count(block.linears()));
  return blocks[std::max_element(counts.begin(), counts.end()) - counts.begin()];
}

std::vector<LinearSpec> DecoderSpec::linears() const {
  std::vector<LinearSpec> result;
  for (const BlockSpec& block : blocks) {
    for (LinearSpec& linear : block.linears()) result.push_back(std::move(linear));
  }
  return result;
}

std::vector<LinearSpec> DecoderSpec::outer_linears() const {
  return present({widening, narrowing});
}

std::vector<NormSpec> DecoderSpec::outer_norms() const {
  return present({embedding_norm, final_norm});
}

}  // namespace burnish
