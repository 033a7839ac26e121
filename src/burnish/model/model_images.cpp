// The part of Model that takes images through its tower.

#include "base/error.h"
#include "model/image_arrays.h"
#include "model/model.h"

namespace burnish {

void Model::admit(Sample& row, const std::function<std::string()>& place) const {
  const Tower* tower = spec_.tower.get();
  if (row.arrays && tower == nullptr)
    throw InputError("{} has images, and {} has no vision tower that this version can run.",
                     place(), checkpoint().place());
  try {
    if (row.arrays) row.images = tower->find_images(row);
  } catch (const InputError& error) {
    throw InputError(
        "{} does not suit this model: {}. Use the model's own processor, and do not truncate.",
        place(), error.what());
  }
  for (const int32_t id : row) {
    const bool known =
        (id >= 0 && id < spec_.vocabulary) || (row.arrays && id == tower->image_token);
    if (!known) reject_token(place(), id, spec_.vocabulary);
  }
}

Batch Model::embed_image(Backend& backend, const Image& image) const {
  Batch batch = spec_.tower->embed({backend, parameters_}, image);
  batch.image = &image;
  if (batch.whole.empty()) batch.whole = {{image.patches, {0, image.patches}}};
  return batch;
}

void Model::follow_tower_block(Backend& backend, int64_t index, Batch& batch) const {
  spec_.tower->follow({backend, parameters_}, index - block_count(), batch);
  if (index + 1 < spec_.all_block_count()) return;
  batch.rotation = {};
  batch.hidden = backend.spill(batch.hidden);
  for (Tensor& extra : batch.kept) extra = backend.spill(extra);
}

std::vector<Batch> Model::run_tower(Backend& backend, std::span<const Sample> rows,
                                    const OnPass& on_pass,
                                    const std::function<void(Batch&)>& finish) const {
  std::vector<Batch> batches;
  size_t done = 0;
  int64_t patches = 0;
  const auto run_wave = [&] {
    for (int64_t index = block_count(); index < spec_.all_block_count(); ++index) {
      const Block block = load_block(backend, index);
      for (Batch& batch : std::span(batches).subspan(done)) {
        block.forward(backend, batch);
        check_output(backend, batch, index);
        follow_tower_block(backend, index, batch);
        if (on_pass) on_pass(spec_.block(index), batch.image->patches);
      }
    }
    for (; done < batches.size(); ++done) {
      if (finish) finish(batches[done]);
    }
    patches = 0;
  };
  for (const Sample& row : rows) {
    for (const Image& image : row.images) {
      batches.push_back(embed_image(backend, image));
      patches += image.patches;
      if (patches >= wave_patches(backend.sizes())) run_wave();
    }
  }
  if (patches > 0) run_wave();
  return batches;
}

SeenImages take_images(const Sample& row, std::span<const Batch>& outputs) {
  if (row.images.empty()) return nullptr;
  auto images = std::make_shared<std::vector<ImageFeatures>>();
  for (const Batch& batch : outputs.first(row.images.size()))
    images->push_back({*batch.image, batch.hidden, batch.kept});
  outputs = outputs.subspan(row.images.size());
  return images;
}

}  // namespace burnish
