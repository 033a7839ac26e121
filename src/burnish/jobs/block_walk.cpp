#include "jobs/block_walk.h"

#include <future>

#include "base/error.h"
#include "base/text.h"
#include "base/threads.h"
#include "jobs/cost.h"
#include "jobs/memory.h"
#include "nn/edits.h"

namespace burnish {

Stream see_images(Job& job, const Model& model, std::span<const TokenRow> rows) {
  return model.run_tower(job.backend, rows, [&](const BlockSpec& block, int64_t patches) {
    job.log.advance(cost::forward(block, patches));
  });
}

Stream BlockWalk::embed_images(std::span<const TokenRow> rows) const {
  Stream stream;
  for (const TokenRow& row : job_.ranks.share_of(rows)) {
    for (const Image& image : row.images) {
      Batch& batch = stream.emplace_back(model_.embed_image(job_.backend, image));
      batch.hidden = job_.backend.spill(batch.hidden);
    }
  }
  return stream;
}

Stream BlockWalk::embed(std::span<const TokenRow> rows, int64_t working_bytes, int64_t copies,
                        const std::vector<Turn>& turns, const Stream* seen) const {
  if (!rows.empty() && std::ssize(rows) < job_.ranks.count())
    throw InputError("{} ranks need at least as many rows to calibrate on, and there are {}.",
                     job_.ranks.count(), rows.size());
  rows = job_.ranks.share_of(rows);
  if (seen == nullptr && !patches_of(rows).empty()) job_.log.begin("looking at the images");
  const Stream images = seen != nullptr ? *seen : see_images(job_, model_, rows);
  Backend& backend = job_.backend;
  // Half as much again, for the next block, the operands' rounded copies and gaps between buffers.
  int64_t room = backend.device_memory().value_or(INT64_MAX) -
                 memory::hidden(model_.spec(), lengths_of(rows), 0) - working_bytes * 3 / 2;
  int64_t spilled = 0;
  Stream stream = model_.embed_rows(backend, rows, images, [&](Batch& batch) {
    batch.hidden = turn_values(backend, batch.hidden, turns);
    const int64_t bytes = copies * batch.hidden.storage_bytes();
    room -= bytes;
    if (room >= 0) return;
    batch.hidden = backend.spill(batch.hidden);
    spilled += bytes;
  });
  if (spilled > 0) {
    job_.log.note("{} of the hidden states do not fit on the GPU, and wait in main memory.",
                  byte_size(spilled));
  }
  return stream;
}

void BlockWalk::for_each_block(std::string_view activity, const Visit& visit) {
  walk({0, model_.block_count()}, activity, visit);
}

void BlockWalk::for_each_tower_block(const std::vector<Stream*>& streams, const Visit& visit) {
  walk({model_.block_count(), model_.spec().all_block_count()}, "tower block", [&](Block& block) {
    visit(block);
    for (Stream* stream : streams) {
      for (Batch& batch : *stream) model_.follow_tower_block(job_.backend, index_, batch);
    }
  });
}

void BlockWalk::walk(Interval blocks, std::string_view activity, const Visit& visit) {
  // The processor is idle while a device computes, so it reads ahead. On its own it would gain
  // nothing by that, and hold two blocks.
  const auto start_loading = [this](int64_t index) {
    if (!job_.backend.device_memory())
      return std::async(std::launch::deferred, [this, index] { return load_dense(index); });
    return std::async(std::launch::async, [this, index, threads = thread_count()] {
      std::optional<Block> block;
      run_with_threads(threads, [&] { block = load_dense(index); });
      return std::move(*block);
    });
  };
  std::future<Block> next = start_loading(blocks.begin);
  for (index_ = blocks.begin; index_ < blocks.end; ++index_) {
    job_.log.begin(fmt::format("{} {} of {}", activity, index_ - blocks.begin + 1, blocks.size()));
    Block block = next.get();
    if (index_ + 1 < blocks.end) next = start_loading(index_ + 1);
    visit(block);
  }
}

Block BlockWalk::load_dense(int64_t index) const {
  Block block = model_.load_block(job_.backend, index);
  for (Stage& stage : block.stages()) {
    if (stage.ports) *stage.ports = {};
    for (Linear& linear : stage.linears) {
      const DType dtype = model_.parameters().weight_type(linear.name);
      linear = {linear.name, ops::to_dense(job_.backend, linear.weight, dtype), linear.bias};
    }
  }
  return block;
}

void BlockWalk::pass(const Block& block, Stream& stream, bool propagates, PassCost cost,
                     const Block::Observer* observer) {
  Backend& backend = job_.backend.approximate();
  Tensor next = stream.empty() ? Tensor() : backend.upload(stream[0].hidden);
  for (size_t i = 0; i < stream.size(); ++i) {
    Batch batch = stream[i];
    batch.hidden = std::exchange(next, {});
    batch_ = &batch;
    if (propagates) {
      block.forward(backend, batch, observer);
    } else {
      block.observe(backend, batch, *observer);
    }
    // A device is still at work on this batch, so the next one travels for free.
    if (i + 1 < stream.size()) next = backend.upload(stream[i + 1].hidden);
    backend.wait();
    if (propagates) {
      model_.check_output(backend, batch, index_);
      stream[i].hidden = stream[i].hidden.on_host() ? backend.spill(batch.hidden) : batch.hidden;
    }
    for (const int64_t length : batch.lengths())
      job_.log.advance(cost != nullptr ? cost(spec(), length) : 0);
  }
  batch_ = nullptr;
}

}  // namespace burnish
