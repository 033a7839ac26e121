#include "pipeline/calibration/activations.h"

#include "base/error.h"
#include "model/cost.h"
#include "model/layers/edits.h"

namespace burnish {
namespace {

template <typename Change>
void change_tensors(Batch& batch, Change change) {
  for (Tensor* x : {&batch.hidden, &batch.rotation}) *x = change(std::exchange(*x, {}));
  for (auto& [name, x] : batch.named) x = change(std::exchange(x, {}));
}

void move_to_cache(Job& job, Batch& batch) {
  change_tensors(batch, [&](const Tensor& x) { return job.activation_cache->put(x); });
}

std::string image_name(const std::string& prefix, size_t image, std::string_view part) {
  return fmt::format("{}image/{}/{}", prefix, image, part);
}

std::string batch_name(const std::string& prefix, size_t batch) {
  return fmt::format("{}batch/{}", prefix, batch);
}

// A vision tower may have reserved entries in `named` that are still undefined.
void list_image(const std::string& prefix, size_t image, const Tensor& hidden,
                const TensorMap& named, NamedTensors& tensors) {
  tensors[image_name(prefix, image, "hidden")] = hidden;
  for (const auto& [name, x] : named)
    tensors[image_name(prefix, image, name)] = x.defined() ? x : Tensor(DType::kF32, {0});
}

bool restore_image(Backend& backend, const SavedJob& saved, const std::string& prefix, size_t image,
                   Batch& batch) {
  batch.hidden = backend.upload(saved.cached(image_name(prefix, image, "hidden")));
  batch.named.clear();
  while (true) {
    const Tensor x = saved.cached(image_name(prefix, image, feature_name(batch.named.size())));
    if (!x.defined()) return batch.hidden.defined();
    batch.named.emplace(feature_name(batch.named.size()),
                        x.columns() > 0 ? backend.upload(x) : Tensor());
  }
}

}  // namespace

std::span<const Sample> own_samples(const Context& context, std::span<const Sample> samples) {
  if (!samples.empty() && std::ssize(samples) < context.ranks.count())
    throw InputError("{} ranks need at least as many samples to calibrate on, and there are {}.",
                     context.ranks.count(), samples.size());
  return context.ranks.share_of(samples);
}

Batch fetch(Backend& backend, Batch batch) {
  batch.hidden = backend.upload(batch.hidden);
  batch.rotation = backend.upload(batch.rotation);
  return batch;
}

void replace_hidden(Job& job, Batch& cached, const Batch& output) {
  job.journal.wait_for_write();
  cached.hidden = {};  // Dropping the old tensor first makes room for the new one.
  cached.hidden = job.activation_cache->put(output.hidden);
  for (const auto& [name, x] : output.named) {
    Tensor& own = cached.named[name];
    if (x.storage() != own.storage()) own = job.activation_cache->put(x);
  }
}

Block load_dense_block(Backend& backend, const Model& model, int64_t index) {
  Block block = model.load_block(backend, index);
  for (Stage& stage : block.stages()) {
    if (stage.hooks) *stage.hooks = {};
    for (Linear& linear : stage.linears) {
      const DType dtype = model.parameters().weight_type(linear.name);
      linear = {linear.name, ops::to_dense(backend, linear.weight, dtype), linear.bias};
    }
  }
  return block;
}

Activations embed_images(Job& job, const Model& model, std::span<const Sample> samples) {
  Activations activations;
  for (const Sample& sample : samples) {
    for (const Image& image : sample.images)
      move_to_cache(job, activations.emplace_back(model.embed_image(job.backend, image)));
  }
  return activations;
}

void follow_tower_block(Job& job, const Model& model, int64_t index, Activations& images) {
  for (Batch& batch : images) {
    change_tensors(batch, [&](const Tensor& x) { return job.backend.upload(x); });
    model.finish_tower_block(job.backend, index, batch);
    move_to_cache(job, batch);
  }
}

Activations encode_images(Context& context, const Model& model, std::span<const Sample> samples,
                          const std::function<void(Batch&)>& finish) {
  const auto advance = [&](const BlockSpec& block, int64_t patches) {
    context.log.advance(cost::forward(block, patches));
  };
  return model.run_tower(context.backend, samples, advance, finish);
}

Activations embed_samples(Job& job, const Model& model, std::span<const Sample> samples,
                          const std::vector<Transform>& transforms) {
  const Activations images =
      encode_images(job, model, samples, [&](Batch& batch) { move_to_cache(job, batch); });
  return embed_text(job, model, samples, images, transforms);
}

Activations embed_text(Job& job, const Model& model, std::span<const Sample> samples,
                       const Activations& images, const std::vector<Transform>& transforms) {
  return model.embed_samples(job.backend, samples, images, [&](Batch& batch) {
    batch.hidden = transform_values(job.backend, batch.hidden, transforms);
    move_to_cache(job, batch);
  });
}

void list_activations(const Activations& activations, const std::string& prefix,
                      NamedTensors& tensors) {
  size_t images = 0;
  for (size_t i = 0; i < activations.size(); ++i) {
    const Batch& batch = activations[i];
    if (batch.image != nullptr) {
      list_image(prefix, images++, batch.hidden, batch.named, tensors);
      continue;
    }
    tensors[batch_name(prefix, i)] = batch.hidden;
    for (const auto& [name, x] : batch.named) tensors[batch_name(prefix, i) + "/" + name] = x;
    for (const Segment& segment : batch.segments) {
      for (const ImageFeatures& seen : segment.image_features())
        list_image(prefix, images++, seen.features, seen.named, tensors);
    }
  }
}

std::optional<Activations> restore_activations(Job& job, const Model& model,
                                               std::span<const Sample> samples,
                                               const SavedJob& saved, const std::string& prefix,
                                               bool in_tower) {
  Activations images;
  for (const Sample& sample : samples) {
    for (const Image& image : sample.images) {
      Batch batch = in_tower ? model.embed_image(job.backend, image) : Batch{.image = &image};
      if (!restore_image(job.backend, saved, prefix, images.size(), batch)) return std::nullopt;
      move_to_cache(job, images.emplace_back(std::move(batch)));
    }
  }
  if (in_tower) return images;
  size_t count = 0;
  bool suits = true;
  Activations activations = model.embed_samples(job.backend, samples, images, [&](Batch& batch) {
    const std::string name = batch_name(prefix, count++);
    for (const auto& shared : model.spec().shared_tensors()) {
      const Tensor x = saved.cached(fmt::format("{}/{}", name, shared.first));
      if (x.defined()) batch.named[shared.first] = job.backend.upload(x);
    }
    const Tensor hidden = saved.cached(name);
    suits = suits && hidden.dtype() == DType::kF32 && hidden.shape() == batch.hidden.shape();
    batch.hidden = suits ? job.backend.upload(hidden) : Tensor();
    move_to_cache(job, batch);
  });
  return suits ? std::optional(std::move(activations)) : std::nullopt;
}

}  // namespace burnish
