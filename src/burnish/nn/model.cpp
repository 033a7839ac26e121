#include "nn/model.h"

#include "base/error.h"
#include "data/sampling.h"

namespace burnish {

Model Model::in_memory(Backend& backend) const {
  Model model = *this;
  model.parameters_.hold(backend, spec_);
  return model;
}

Batch Model::embed(Engine engine, std::vector<Segment> segments) const {
  Backend& backend = engine.backend;
  std::vector<int32_t> ids;
  std::vector<int32_t> positions;
  for (const Segment& segment : segments) {
    ids.insert(ids.end(), segment.ids.begin(), segment.ids.end());
    for (int64_t i = 0; i < std::ssize(segment.ids); ++i) {
      positions.push_back(static_cast<int32_t>(segment.position + i));
    }
  }
  Batch batch{.segments = std::move(segments),
              .hidden = parameters_.embedding_rows(engine, spec_.embedding, ids)};
  if (spec_.position_embedding) {
    batch.hidden =
        ops::add(engine, batch.hidden,
                 parameters_.embedding_rows(engine, *spec_.position_embedding, positions));
  }
  if (spec_.rope) {
    batch.rotation = backend.staging(DType::kF32, {std::ssize(ids), spec_.rope->head_dim()});
    int64_t row = 0;
    for (const Segment& segment : batch.segments) {
      const int64_t end = row + std::ssize(segment.ids);
      spec_.rope->tabulate(segment.position, batch.rotation.slice_rows(row, end));
      row = end;
    }
    batch.rotation = backend.upload(batch.rotation);
  }
  return batch;
}

std::vector<Batch> Model::embed_rows(Backend& backend, std::span<const TokenRow> rows,
                                     const std::function<void(Batch&)>& finish) const {
  std::vector<Batch> batches;
  for (const std::span<const TokenRow> group : group_rows(rows, backend.sizes().batch_tokens)) {
    std::vector<Segment> segments;
    for (const TokenRow& row : group) segments.push_back({.ids = row});
    batches.push_back(embed(backend, std::move(segments)));
    if (finish) finish(batches.back());
  }
  return batches;
}

Block Model::load_block(Backend& backend, int64_t index) const {
  return {backend, parameters_, spec_.blocks[index], index};
}

Head Model::load_head(Backend& backend) const {
  return {parameters_.norm(backend, spec_.final_norm), parameters_.linear(backend, spec_.head)};
}

void Model::check_output(Backend& backend, const Batch& batch, int64_t index) const {
  if (backend.find_non_finite(batch.hidden)) {
    throw InputError(
        "{}: the output of {}{} is not finite. Its weights or the config's constants "
        "are out of range.",
        checkpoint().folder().string(), spec_.block_prefix, index);
  }
}

}  // namespace burnish
