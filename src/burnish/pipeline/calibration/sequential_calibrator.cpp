#include "pipeline/calibration/sequential_calibrator.h"

#include "base/error.h"
#include "base/threads.h"

namespace burnish {

// llm-compressor's methods give its codes only in its arithmetic. The slightest change to a Hessian
// reorders columns: in 16 bits, 3% of a first block's codes differ from those in float32.
SequentialCalibrator::SequentialCalibrator(Job& job, const Model& model, bool uses_reference)
    : job_(job),
      backend_(uses_reference ? job.backend.approximate() : job.backend.customary()),
      model_(model) {}

// A piece is a block. With the last of the tower's, the streams turn from images into text.
void SequentialCalibrator::traverse(std::span<const Sample> rows, const Route& route,
                                    const std::function<void(Block& block)>& visit) {
  rows = own_rows(job_, rows);
  const int64_t texts = route.walks_text ? model_.block_count() : 0;
  const int64_t towers = route.walks_tower ? std::ssize(model_.spec().tower->blocks) : 0;

  const auto start = [&] {
    if (towers == 0 && !patches_of(rows).empty()) job_.log.begin("looking at the images");
    const Activations first =
        towers > 0
            ? embed_images(job_, model_, rows)
            : embed_text(job_, model_, rows, see_images(job_, model_, rows), route.transforms);
    for (Activations* stream : route.streams) *stream = first;
  };
  const Journal::Carried carried = {
      [&] {
        NamedTensors tensors;
        for (size_t i = 0; i < route.streams.size(); ++i)
          list_stream(*route.streams[i], fmt::format("{}/", i), tensors);
        return tensors;
      },
      [&](const SavedJob& saved, int64_t done) {
        for (size_t i = 0; i < route.streams.size(); ++i)
          *route.streams[i] =
              restore_stream(job_, model_, rows, saved, fmt::format("{}/", i), done < towers);
      },
      route.reaches_head};
  const auto index_of = [&](int64_t piece) {
    return piece < towers ? model_.block_count() + piece : piece - towers;
  };
  std::future<Block> next;
  const auto work = [&](int64_t piece) {
    if (piece == 0) start();
    index_ = index_of(piece);
    job_.log.begin(piece < towers ? fmt::format("tower block {} of {}", piece + 1, towers)
                                  : fmt::format("{} {} of {}", route.activity, index_ + 1, texts));
    Block block = next.valid() ? next.get() : load_dense_block(job_.backend, model_, index_);
    if (piece + 1 < towers + texts) next = read_ahead(index_of(piece + 1));
    visit(block);
    if (piece >= towers) return;
    for (Activations* stream : route.streams) {
      follow_tower_block(job_, model_, index_, *stream);
      if (piece + 1 == towers) *stream = embed_text(job_, model_, rows, *stream, route.transforms);
    }
  };
  job_.journal.for_each(towers + texts, work, &carried);
}

// The processor is idle while a device computes. On its own it would gain nothing by this, and hold
// two blocks.
std::future<Block> SequentialCalibrator::read_ahead(int64_t index) const {
  if (job_.works_on_host()) return {};
  return std::async(std::launch::async, [this, index, threads = thread_count()] {
    std::optional<Block> block;
    run_with_threads(threads, [&] { block = load_dense_block(job_.backend, model_, index); });
    return std::move(*block);
  });
}

void SequentialCalibrator::pass(const Block& block, Activations& stream, bool propagates,
                                PassCost cost, const Block::Observer* observer,
                                const Block::Leg* leg) {
  // The next block's input needs no such care: serving the model rounds it far more coarsely.
  Backend& backend =
      observer != nullptr || needs_float_ ? backend_.get() : backend_.get().approximate();
  Tensor next = stream.empty() ? Tensor() : backend.upload(stream[0].hidden);
  for (size_t i = 0; i < stream.size(); ++i) {
    Batch batch = stream[i];
    batch.hidden = std::exchange(next, {});
    batch.rotation = backend.upload(batch.rotation);
    batch_ = &batch;
    if (propagates) {
      block.forward(backend, batch, observer, leg);
    } else {
      block.observe(backend, batch, *observer, leg);
    }
    // A device is still at work on this batch, so the next one travels for free.
    if (i + 1 < stream.size()) next = backend.upload(stream[i + 1].hidden);
    backend.wait();
    if (propagates) {
      model_.check_output(backend, batch, index_);
      replace_hidden(job_, stream[i], batch.hidden);
    }
    for (const int64_t length : batch.lengths())
      job_.log.advance(cost != nullptr ? cost(spec(), length) : 0);
  }
  batch_ = nullptr;
}

}  // namespace burnish
