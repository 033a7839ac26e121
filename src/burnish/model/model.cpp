#include "model/model.h"

#include "backend/training_backend.h"
#include "base/error.h"
#include "base/text.h"
#include "execution/collectives.h"

namespace burnish {
namespace {

// In M-RoPE, all the tokens of an image share one time position. The text after an image continues
// from the image's start plus the length of its longer side.
Rope::Position position_of(int64_t token, std::span<const ImageFeatures> images) {
  int64_t lag = 0;
  for (const ImageFeatures& features : images) {
    const Image& image = features.image;
    if (token < image.tokens.begin) break;
    if (image.tokens.contains(token)) {
      const int64_t start = image.tokens.begin - lag;
      const int64_t index = token - image.tokens.begin;
      return {start, start + index / image.columns, start + index % image.columns};
    }
    lag += image.tokens.size() - std::max(image.rows, image.columns);
  }
  return {token - lag, token - lag, token - lag};
}

Tensor tabulate_rotation(Backend& backend, const DecoderSpec& spec, const Batch& batch) {
  const Tensor table = backend.staging(DType::kF32, {batch.hidden.rows(), spec.rotation_width()});
  for (const auto& [segment, own] : batch.segment_rows()) {
    const int64_t end = segment.position + std::ssize(segment.ids);
    std::vector<Rope::Position> positions;
    for (int64_t token = segment.position; token < end; ++token)
      positions.push_back(position_of(token, spec.ropes[0].has_axes()
                                                 ? segment.image_features()
                                                 : std::span<const ImageFeatures>()));
    const Tensor rows = table.slice_rows(own.begin, own.end);
    int64_t column = 0;
    for (const Rope& rope : spec.ropes) {
      rope.tabulate(positions, end, rows.slice_columns(column, column + rope.width()));
      column += rope.width();
    }
  }
  return backend.upload(table);
}

bool can_shard(const DecoderSpec& spec, int64_t rank_count) {
  for (const BlockSpec& block : spec.blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) {
      if (!sublayer.kind->can_shard(rank_count)) return false;
    }
  }
  return spec.vocabulary >= rank_count;
}

}  // namespace

std::string Model::why_no_head() const {
  if (!spec_.task_class.empty())
    return fmt::format("The model is a {}, which has no language model head.", spec_.task_class);
  return fmt::format("The model has no head: `{}.weight` is neither stored nor tied.",
                     spec_.head.name);
}

void Model::require_head(std::string_view what, std::string_view advice) const {
  if (spec_.has_head) return;
  throw InputError("{} needs next-token logits, which {} cannot give. {}{}{}", what,
                   checkpoint().place(), why_no_head(), advice.empty() ? "" : " ", advice);
}

Model Model::in_memory(Backend& backend) const {
  Model model = *this;
  model.parameters_.hold(backend, spec_);
  return model;
}

Model Model::sharded(Ranks& ranks) const {
  if (ranks.count() == 1) return *this;
  if (!can_shard(spec_, ranks.count())) {
    std::vector<std::string> counts;
    for (int64_t count = 1; count <= Ranks::kMaxCount; ++count) {
      if (can_shard(spec_, count)) counts.push_back(std::to_string(count));
    }
    throw InputError("{} ranks do not divide this model's heads. The counts that do are {}.",
                     ranks.count(), list_of(counts, SIZE_MAX));
  }
  Model model = *this;
  for (BlockSpec& block : model.spec_.blocks) {
    for (SublayerSpec& sublayer : block.sublayers) {
      if (auto own = sublayer.kind->shard(ranks)) sublayer.kind = std::move(own);
    }
  }
  model.spec_.head.cut.rows = {ranks.share_of(spec_.vocabulary)};
  model.parameters_.share_among(ranks);
  return model;
}

// Each rank reads only the rows of its part of the vocabulary.
Tensor Model::look_up(ComputeContext compute, const std::vector<int32_t>& ids) const {
  if (parameters_.ranks() == nullptr)
    return parameters_.embedding_rows(compute, spec_.embedding, ids);
  std::vector<int32_t> own;
  std::vector<int32_t> indices;
  for (int32_t i = 0; i < std::ssize(ids); ++i) {
    if (!spec_.head.cut.rows[0].contains(std::min<int64_t>(ids[i], spec_.vocabulary - 1))) continue;
    own.push_back(ids[i]);
    indices.push_back(i);
  }
  Backend& backend = compute.untaped();
  Tensor rows = ops::zeros(backend, DType::kF32, {std::ssize(ids), spec_.head.inputs});
  if (!own.empty())
    backend.training().scatter_add_rows(parameters_.embedding_rows(backend, spec_.embedding, own),
                                        indices, rows);
  all_reduce(backend, *parameters_.ranks(), rows);
  return rows;
}

Batch Model::embed(ComputeContext compute, std::vector<Segment> segments) const {
  Backend& backend = compute.backend;
  std::vector<int32_t> positions;
  for (const Segment& segment : segments) {
    for (int64_t i = 0; i < std::ssize(segment.ids); ++i) {
      positions.push_back(static_cast<int32_t>(spec_.first_position + segment.position + i));
    }
  }
  Batch batch{.segments = std::move(segments)};
  std::vector<int32_t> ids = batch.ids();
  const bool inserts_images = spec_.tower && !spec_.tower->uses_cross_attention;
  // An image token may have no embedding at all.
  if (inserts_images)
    for_each_image(batch, [&](const ImageFeatures& /*image*/, Interval rows, Interval /*own*/) {
      std::fill_n(ids.begin() + rows.begin, rows.size(), 0);
    });
  batch.hidden = look_up(compute, ids);
  if (spec_.embedding_scale != 1)
    batch.hidden = ops::scale(compute, batch.hidden, spec_.embedding_scale);
  if (spec_.widening)
    batch.hidden = parameters_.linear(backend, *spec_.widening)(compute, batch.hidden);
  if (spec_.position_embedding) {
    batch.hidden =
        ops::add(compute, batch.hidden,
                 parameters_.embedding_rows(compute, *spec_.position_embedding, positions));
  }
  if (spec_.embedding_norm)
    batch.hidden = parameters_.norm(backend, *spec_.embedding_norm)(compute, batch.hidden);
  if (inserts_images) {
    for_each_image(batch, [&](const ImageFeatures& image, Interval rows, Interval own) {
      backend.copy(backend.upload(image.features.slice_rows(own.begin, own.end)),
                   batch.hidden.slice_rows(rows.begin, rows.end));
    });
  }
  if (spec_.streams > 1)
    batch.hidden = ops::join_columns(compute, std::vector(spec_.streams, batch.hidden));
  if (!spec_.ropes.empty()) batch.rotation = tabulate_rotation(backend, spec_, batch);
  return batch;
}

std::vector<Batch> Model::embed_samples(Backend& backend, std::span<const Sample> samples,
                                        std::span<const Batch> tower_outputs,
                                        const std::function<void(Batch&)>& finish) const {
  std::vector<Batch> batches;
  for (const std::span<const Sample> group : batch_samples(samples, backend.sizes().batch_tokens)) {
    std::vector<Segment> segments;
    for (const Sample& sample : group)
      segments.push_back({.ids = sample, .images = take_images(sample, tower_outputs)});
    batches.push_back(embed(backend, std::move(segments)));
    if (finish) finish(batches.back());
  }
  return batches;
}

Block Model::load_block(Backend& backend, int64_t index) const {
  return {backend, parameters_, spec_.block(index)};
}

Head Model::load_head(Backend& backend) const {
  require_head("This job");
  return {load_final_layers(backend), parameters_.linear(backend, spec_.head), spec_.logit_cap,
          parameters_.ranks(), spec_.logit_scale};
}

FinalLayers Model::load_final_layers(Backend& backend) const {
  FinalLayers layers{parameters_.norm(backend, spec_.final_norm)};
  if (spec_.narrowing) layers.narrowing = parameters_.linear(backend, *spec_.narrowing);
  if (spec_.final_mixer) layers.mixer = spec_.final_mixer->load(backend, parameters_);
  return layers;
}

void Model::check_output(Backend& backend, const Batch& batch, int64_t index) const {
  if (backend.find_non_finite(batch.hidden)) {
    throw InputError(
        "{}: the output of {} is not finite. Its weights or the config's constants "
        "are out of range.",
        checkpoint().folder().string(),
        spec_.in_tower(index) ? spec_.block(index).linears().back().name
                              : spec_.block_prefix + std::to_string(index));
  }
}

}  // namespace burnish
