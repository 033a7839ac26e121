// The part of Model that runs images through its vision tower.

#include "base/error.h"
#include "model/model.h"

namespace burnish {

void Model::prepare_sample(Sample& sample, const std::function<std::string()>& place) const {
  const Tower* tower = spec_.tower.get();
  if (sample.arrays && tower == nullptr)
    throw InputError("{} has images, and {} has no vision tower that this version can run.",
                     place(), checkpoint().place());
  try {
    if (sample.arrays) sample.images = tower->find_images(sample);
  } catch (const InputError& error) {
    throw InputError(
        "{} does not suit this model: {}. Use the model's own processor, and do not truncate.",
        place(), error.what());
  }
  for (const int32_t id : sample) {
    const bool known =
        (id >= 0 && id < spec_.vocabulary) || (sample.arrays && id == tower->image_token);
    if (!known) reject_token(place(), id, spec_.vocabulary);
  }
}

Batch Model::embed_image(Backend& backend, const Image& image) const {
  Batch batch = spec_.tower->embed({backend, parameters_}, image);
  batch.image = &image;
  if (batch.whole.empty()) batch.whole = {{image.patches, {0, image.patches}}};
  return batch;
}

void Model::finish_tower_block(Backend& backend, int64_t index, Batch& batch) const {
  spec_.tower->finish_block({backend, parameters_}, index - block_count(), batch);
  if (index + 1 < spec_.all_block_count()) return;
  batch.rotation = {};
  batch.hidden = backend.spill(batch.hidden);
  for (auto& [name, tensor] : batch.named) tensor = backend.spill(tensor);
}

std::vector<Batch> Model::run_tower(Backend& backend, std::span<const Sample> samples,
                                    const OnPass& on_pass,
                                    const std::function<void(Batch&)>& finish) const {
  std::vector<Batch> batches;
  size_t done = 0;
  int64_t patches = 0;
  const auto run_group = [&] {
    for (int64_t index = block_count(); index < spec_.all_block_count(); ++index) {
      const Block block = load_block(backend, index);
      for (Batch& batch : std::span(batches).subspan(done)) {
        block.forward(backend, batch);
        check_output(backend, batch, index);
        finish_tower_block(backend, index, batch);
        if (on_pass) on_pass(spec_.block(index), batch.image->patches);
      }
    }
    for (; done < batches.size(); ++done) {
      if (finish) finish(batches[done]);
    }
    patches = 0;
  };
  for (const Sample& sample : samples) {
    for (const Image& image : sample.images) {
      batches.push_back(embed_image(backend, image));
      patches += image.patches;
      if (patches >= tower_group_patches(backend.sizes())) run_group();
    }
  }
  if (patches > 0) run_group();
  return batches;
}

SampleImages take_images(const Sample& sample, std::span<const Batch>& outputs) {
  if (sample.images.empty()) return nullptr;
  auto images = std::make_shared<std::vector<ImageFeatures>>();
  for (const Batch& batch : outputs.first(sample.images.size()))
    images->push_back({*batch.image, batch.hidden, batch.named});
  outputs = outputs.subspan(sample.images.size());
  return images;
}

}  // namespace burnish
