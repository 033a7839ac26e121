#include "model/decoder.h"

#include <algorithm>

#include "base/error.h"

namespace burnish {

Decoder::Decoder(Backend& backend, const Model& model)
    : backend_(backend), model_(model), head_(model.load_head(backend)) {
  for (int64_t i = 0; i < model.block_count(); ++i) {
    Block& block = blocks_.emplace_back(model.load_block(backend, i));
    if (model.parameters().weights().sparse_tensors() == 0) continue;
    for (Stage& stage : block.stages()) {
      for (Linear& linear : stage.linears) {
        linear.compact = CompactWeight::of(backend, linear.weight);
        if (linear.compact) linear.weight = Tensor();
      }
    }
  }
}

Tensor Decoder::predict(const std::vector<Segment>& segments) const {
  Batch batch = model_.embed(backend_, segments);
  for (int64_t i = 0; i < std::ssize(blocks_); ++i) {
    blocks_[i].forward(backend_, batch);
    model_.check_output(backend_, batch, i);
  }
  std::vector<int32_t> last_rows;
  for (const auto& [segment, rows] : batch.segment_rows())
    last_rows.push_back(static_cast<int32_t>(rows.end - 1));
  return head_(backend_, ops::gather_rows(backend_, batch.hidden, last_rows));
}

Samples Decoder::extend(std::span<const Sample> prompts, std::span<Random> randoms,
                        const Sampling& sampling, const Listener& listener) const {
  const auto limit = [&](int64_t sample) {
    return std::min(std::ssize(prompts[sample]) + sampling.max_tokens, model_.spec().context);
  };
  Samples results(prompts.size());
  std::vector<std::unique_ptr<KvCache>> caches;
  std::vector<int64_t> active;
  std::vector<Segment> segments;
  const std::vector<Batch> outputs = model_.run_tower(backend_, prompts);
  std::span<const Batch> unclaimed = outputs;
  for (int64_t sample = 0; sample < std::ssize(prompts); ++sample) {
    BURNISH_ASSERT(!prompts[sample].empty() && std::ssize(prompts[sample]) < limit(sample));
    caches.push_back(std::make_unique<KvCache>(limit(sample)));
    active.push_back(sample);
    segments.push_back({.ids = prompts[sample],
                        .cache = caches.back().get(),
                        .images = take_images(prompts[sample], unclaimed)});
  }

  while (!active.empty()) {
    std::vector<double> draws;
    for (const int64_t sample : active) draws.push_back(randoms[sample].uniform());
    std::vector<int32_t> tokens = backend_.sample(predict(segments), sampling.temperature, draws);
    // Ranks on different processors could disagree in the last bit.
    if (Ranks* ranks = model_.parameters().ranks()) ranks->broadcast_list(tokens);
    listener(active, tokens);

    const std::vector<Segment> earlier = std::exchange(segments, {});
    const std::vector<int64_t> stepped = std::exchange(active, {});
    for (size_t i = 0; i < stepped.size(); ++i) {
      const int64_t sample = stepped[i];
      results[sample].push_back(tokens[i]);
      const int64_t length = std::ssize(prompts[sample]) + std::ssize(results[sample]);
      if (sampling.end_ids.contains(tokens[i]) || length == limit(sample)) {
        caches[sample].reset();
      } else {
        active.push_back(sample);
        segments.push_back({std::span(results[sample]).last(1), length - 1, caches[sample].get(),
                            earlier[i].images});
      }
    }
  }
  return results;
}

std::vector<int64_t> special_tokens(const Model& model, const char* key) {
  const fs::path path = model.checkpoint().tokenizer_folder() / "generation_config.json";
  const Json ids = (fs::exists(path) ? Json::read(path) : Json())[key]
                       .or_else(model.checkpoint().config()[key])
                       .or_else(model.checkpoint().config()["text_config"][key]);
  if (ids.is_null()) return {};
  std::vector<int64_t> result = ids.is_array() ? ids.integers(INT32_MIN, INT32_MAX)
                                               : std::vector{ids.integer(INT32_MIN, INT32_MAX)};
  // A config may keep its class's default although the vocabulary is smaller.
  std::erase_if(result, [&](int64_t id) { return id < 0 || id >= model.spec().vocabulary; });
  return result;
}

}  // namespace burnish
