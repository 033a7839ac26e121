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

NamedWidths DecoderSpec::shared_tensors() const {
  NamedWidths widths;
  for (const BlockSpec& block : blocks) widths.merge(block.received());
  return widths;
}

std::vector<std::string> DecoderSpec::embeddings() const {
  std::vector<std::string> names = present<std::string>({embedding, position_embedding});
  if (per_layer_embedding) names.push_back(per_layer_embedding->table);
  for (const auto& table : ngram_tables) names.push_back(table.first);
  return names;
}

std::vector<LinearSpec> DecoderSpec::outer_linears() const {
  std::vector<LinearSpec> linears = present({widening, narrowing});
  if (per_layer_embedding) linears.push_back(per_layer_embedding->projection);
  const auto add = [&](const std::vector<LinearSpec>& more) {
    linears.insert(linears.end(), more.begin(), more.end());
  };
  for (const BlockSpec& block : blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) {
      if (sublayer.hyper_connection) add(sublayer.hyper_connection->linears());
      add(sublayer.kind->unobserved_linears());
    }
  }
  if (final_mixer) add(final_mixer->linears());
  return linears;
}

std::vector<NormSpec> DecoderSpec::outer_norms() const {
  std::vector<NormSpec> norms = present({embedding_norm, final_norm});
  if (per_layer_embedding) norms.push_back(per_layer_embedding->norm);
  std::erase_if(norms, std::not_fn(&NormSpec::has_weights));
  return norms;
}

}  // namespace burnish
