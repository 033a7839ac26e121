#include "jobs/block_walk.h"

#include <future>

#include "base/error.h"
#include "base/text.h"
#include "base/threads.h"
#include "jobs/memory.h"
#include "nn/edits.h"

namespace burnish {

Stream BlockWalk::embed(std::span<const TokenRow> rows, int64_t working_bytes, int64_t copies,
                        const std::vector<Turn>& turns) const {
  if (!rows.empty() && std::ssize(rows) < job_.ranks.count())
    throw InputError("{} ranks need at least as many rows to calibrate on, and there are {}.",
                     job_.ranks.count(), rows.size());
  rows = job_.ranks.share_of(rows);
  Backend& backend = job_.backend;
  // Half as much again, for the next block, the operands' rounded copies and gaps between buffers.
  int64_t room = backend.device_memory().value_or(INT64_MAX) -
                 memory::hidden(model_.spec(), lengths_of(rows), 0) - working_bytes * 3 / 2;
  int64_t spilled = 0;
  Stream stream = model_.embed_rows(backend, rows, [&](Batch& batch) {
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

void BlockWalk::for_each_block(std::string_view activity,
                               const std::function<void(Block& block)>& visit) {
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
  std::future<Block> next = start_loading(0);
  for (index_ = 0; index_ < model_.block_count(); ++index_) {
    job_.log.begin(fmt::format("{} {} of {}", activity, index_ + 1, model_.block_count()));
    Block block = next.get();
    if (index_ + 1 < model_.block_count()) next = start_loading(index_ + 1);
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
    for (const Segment& segment : batch.segments)
      job_.log.advance(cost != nullptr ? cost(spec(), std::ssize(segment.ids)) : 0);
  }
  batch_ = nullptr;
}

}  // namespace burnish
