#include "pipeline/calibration/activations.h"

#include "base/error.h"
#include "model/cost.h"
#include "model/layers/edits.h"

namespace burnish {
namespace {

template <typename Change>
void change_tensors(Batch& batch, Change change) {
  for (Tensor* x : {&batch.hidden, &batch.rotation}) *x = change(std::exchange(*x, {}));
  for (Tensor& x : batch.kept) x = change(std::exchange(x, {}));
}

void shelve(Job& job, Batch& batch) {
  if (job.activation_cache)
    change_tensors(batch, [&](const Tensor& x) { return job.activation_cache->put(x); });
}

std::string image_name(const std::string& prefix, size_t image, std::string_view part) {
  return fmt::format("{}image/{}/{}", prefix, image, part);
}

std::string batch_name(const std::string& prefix, size_t batch) {
  return fmt::format("{}batch/{}", prefix, batch);
}

// A tower may have set places aside in `kept` that it has yet to fill.
void list_image(const std::string& prefix, size_t image, const Tensor& hidden,
                const std::vector<Tensor>& kept, NamedTensors& tensors) {
  tensors[image_name(prefix, image, "hidden")] = hidden;
  for (size_t i = 0; i < kept.size(); ++i)
    tensors[image_name(prefix, image, std::to_string(i))] =
        kept[i].defined() ? kept[i] : Tensor(DType::kF32, {0});
}

[[noreturn]] void reject(const std::string& name) {
  throw InputError(
      "The unfinished work in the output lacks `{}`. Delete the output to start again.", name);
}

void restore_image(Backend& backend, const SavedJob& saved, const std::string& prefix, size_t image,
                   Batch& batch) {
  batch.hidden = backend.upload(saved.carried(image_name(prefix, image, "hidden")));
  if (!batch.hidden.defined()) reject(image_name(prefix, image, "hidden"));
  batch.kept.clear();
  while (true) {
    const Tensor x = saved.carried(image_name(prefix, image, std::to_string(batch.kept.size())));
    if (!x.defined()) return;
    batch.kept.push_back(x.columns() > 0 ? backend.upload(x) : Tensor());
  }
}

}  // namespace

std::span<const Sample> own_rows(const Job& job, std::span<const Sample> rows) {
  if (!rows.empty() && std::ssize(rows) < job.ranks.count())
    throw InputError("{} ranks need at least as many rows to calibrate on, and there are {}.",
                     job.ranks.count(), rows.size());
  return job.ranks.share_of(rows);
}

Batch fetch(Backend& backend, Batch batch) {
  batch.hidden = backend.upload(batch.hidden);
  batch.rotation = backend.upload(batch.rotation);
  return batch;
}

void replace_hidden(Job& job, Batch& shelved, const Tensor& hidden) {
  job.journal.let_go();
  shelved.hidden = {};  // Which makes room.
  shelved.hidden = job.activation_cache->put(hidden);
}

Block load_dense_block(Backend& backend, const Model& model, int64_t index) {
  Block block = model.load_block(backend, index);
  for (Stage& stage : block.stages()) {
    if (stage.ports) *stage.ports = {};
    for (Linear& linear : stage.linears) {
      const DType dtype = model.parameters().weight_type(linear.name);
      linear = {linear.name, ops::to_dense(backend, linear.weight, dtype), linear.bias};
    }
  }
  return block;
}

Activations embed_images(Job& job, const Model& model, std::span<const Sample> rows) {
  Activations stream;
  for (const Sample& row : rows) {
    for (const Image& image : row.images)
      shelve(job, stream.emplace_back(model.embed_image(job.backend, image)));
  }
  return stream;
}

void follow_tower_block(Job& job, const Model& model, int64_t index, Activations& images) {
  for (Batch& batch : images) {
    change_tensors(batch, [&](const Tensor& x) { return job.backend.upload(x); });
    model.follow_tower_block(job.backend, index, batch);
    shelve(job, batch);
  }
}

Activations see_images(Job& job, const Model& model, std::span<const Sample> rows) {
  return model.run_tower(
      job.backend, rows,
      [&](const BlockSpec& block, int64_t patches) {
        job.log.advance(cost::forward(block, patches));
      },
      [&](Batch& batch) { shelve(job, batch); });
}

Activations embed_text(Job& job, const Model& model, std::span<const Sample> rows,
                       const Activations& seen, const std::vector<Transform>& transforms) {
  return model.embed_rows(job.backend, rows, seen, [&](Batch& batch) {
    batch.hidden = transform_values(job.backend, batch.hidden, transforms);
    shelve(job, batch);
  });
}

void list_stream(const Activations& stream, const std::string& prefix, NamedTensors& tensors) {
  size_t images = 0;
  for (size_t i = 0; i < stream.size(); ++i) {
    const Batch& batch = stream[i];
    if (batch.image != nullptr) {
      list_image(prefix, images++, batch.hidden, batch.kept, tensors);
      continue;
    }
    tensors[batch_name(prefix, i)] = batch.hidden;
    for (const Segment& segment : batch.segments) {
      for (const ImageFeatures& seen : segment.seen())
        list_image(prefix, images++, seen.features, seen.extras, tensors);
    }
  }
}

Activations restore_stream(Job& job, const Model& model, std::span<const Sample> rows,
                           const SavedJob& saved, const std::string& prefix, bool in_tower) {
  Activations images;
  for (const Sample& row : rows) {
    for (const Image& image : row.images) {
      Batch batch = in_tower ? model.embed_image(job.backend, image) : Batch{.image = &image};
      restore_image(job.backend, saved, prefix, images.size(), batch);
      shelve(job, images.emplace_back(std::move(batch)));
    }
  }
  if (in_tower) return images;
  size_t count = 0;
  return model.embed_rows(job.backend, rows, images, [&](Batch& batch) {
    const std::string name = batch_name(prefix, count++);
    const Tensor hidden = saved.carried(name);
    if (hidden.dtype() != DType::kF32 || hidden.shape() != batch.hidden.shape()) reject(name);
    batch.hidden = job.backend.upload(hidden);
    shelve(job, batch);
  });
}

}  // namespace burnish
