#include "model/spec.h"

#include <algorithm>

namespace burnish {

int64_t DecoderSpec::rotation_width() const { return sum_over(ropes, &Rope::width); }

const BlockSpec& DecoderSpec::largest_block() const {
  const auto weights = [](const BlockSpec& block) { return weight_count(block.linears()); };
  return *std::ranges::max_element(blocks, {}, weights);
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
