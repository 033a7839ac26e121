#include "pipeline/calibration/sequential_calibrator.h"

#include "base/threads.h"

namespace burnish {

// llm-compressor's methods reproduce its results only in its precision. The slightest change to a
// Hessian reorders columns: in 16 bits, 3% of a first block's codes differ from those in float32.
SequentialCalibrator::SequentialCalibrator(Job& job, const Model& model, bool uses_reference)
    : job_(job),
      backend_(job.backend.with_compute_type(uses_reference ? ComputeType::kAny16Bit
                                                            : ComputeType::kBFloat16)),
      model_(model) {}

// Each block is one chunk of the journal. After the tower's last block, the image features become
// the input of the language model.
void SequentialCalibrator::traverse(std::span<const Sample> samples, const Traversal& traversal,
                                    const std::vector<Activations*>& outputs,
                                    const std::function<void(Block& block, bool replays)>& visit) {
  samples = own_samples(job_, samples);
  const int64_t text_blocks = traversal.visits_text ? model_.block_count() : 0;
  const int64_t tower_blocks = traversal.visits_tower ? std::ssize(model_.spec().tower->blocks) : 0;

  const auto start = [&] {
    if (tower_blocks == 0 && !patches_of(samples).empty()) job_.log.begin("encoding the images");
    const Activations first = tower_blocks > 0
                                  ? embed_images(job_, model_, samples)
                                  : embed_samples(job_, model_, samples, traversal.transforms);
    for (Activations* activations : outputs) *activations = first;
  };
  const auto index_of = [&](int64_t chunk) {
    return chunk < tower_blocks ? model_.block_count() + chunk : chunk - tower_blocks;
  };
  const auto label_of = [&](int64_t chunk, std::string_view activity) {
    return chunk < tower_blocks
               ? fmt::format("tower block {} of {}", chunk + 1, tower_blocks)
               : fmt::format("{} {} of {}", activity, index_of(chunk) + 1, text_blocks);
  };
  std::future<Block> next;
  const auto run_block = [&](int64_t chunk, bool replays) {
    if (chunk == 0) start();
    index_ = index_of(chunk);
    job_.log.begin(label_of(chunk, traversal.activity));
    Block block = next.valid() ? next.get() : load_dense_block(job_.backend, model_, index_);
    if (chunk + 1 < tower_blocks + text_blocks) next = read_ahead(index_of(chunk + 1));
    visit(block, replays);
    if (chunk >= tower_blocks) return;
    for (Activations* activations : outputs) {
      follow_tower_block(job_, model_, index_, *activations);
      if (chunk + 1 == tower_blocks)
        *activations = embed_text(job_, model_, samples, *activations, traversal.transforms);
    }
  };

  const auto list = [&] {
    NamedTensors tensors;
    for (size_t i = 0; i < outputs.size(); ++i)
      list_activations(*outputs[i], fmt::format("{}/", i), tensors);
    return tensors;
  };
  const auto restore = [&](const SavedJob& saved, int64_t done) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      auto restored = restore_activations(job_, model_, samples, saved, fmt::format("{}/", i),
                                          done < tower_blocks);
      if (!restored) return false;
      *outputs[i] = std::move(*restored);
    }
    return true;
  };
  const auto replay = [&](int64_t chunk) {
    if (chunk == 0) job_.log.note("Recomputing the hidden states from the finished blocks.");
    job_.log.begin("replaying " + label_of(chunk, "block"));
    const Log::Muted muted(job_.log);
    run_block(chunk, true);
  };
  const Journal::Cache cache{list, restore, replay, traversal.reaches_head};
  job_.journal.for_each(
      tower_blocks + text_blocks, [&](int64_t chunk) { run_block(chunk, false); }, &cache);
}

// The CPU is idle while a GPU computes, so it can load the next block. Without a GPU that would
// gain nothing, and would hold two blocks in memory.
std::future<Block> SequentialCalibrator::read_ahead(int64_t index) const {
  if (job_.works_on_host()) return {};
  return std::async(std::launch::async, [this, index, threads = thread_count()] {
    std::optional<Block> block;
    run_with_threads(threads, [&] { block = load_dense_block(job_.backend, model_, index); });
    return std::move(*block);
  });
}

void SequentialCalibrator::pass(const Block& block, Activations& activations, bool propagates,
                                PassCost cost, const Block::Hook* hook,
                                const SublayerRange* sublayers) {
  // A pass that only propagates may use reduced precision, since serving rounds far more coarsely.
  Backend& backend = hook != nullptr || needs_float_
                         ? backend_.get()
                         : backend_.get().with_compute_type(ComputeType::kAny16Bit);
  Tensor next = activations.empty() ? Tensor() : backend.upload(activations[0].hidden);
  for (size_t i = 0; i < activations.size(); ++i) {
    Batch batch = activations[i];
    batch.hidden = std::exchange(next, {});
    batch.rotation = backend.upload(batch.rotation);
    batch_ = &batch;
    if (propagates) {
      block.forward(backend, batch, hook, sublayers);
    } else {
      block.observe(backend, batch, *hook, sublayers);
    }
    // The upload of the next batch overlaps with the device's work on this one.
    if (i + 1 < activations.size()) next = backend.upload(activations[i + 1].hidden);
    backend.wait();
    if (propagates) {
      model_.check_output(backend, batch, index_);
      replace_hidden(job_, activations[i], batch);
    }
    for (const int64_t length : batch.lengths())
      job_.log.advance(cost != nullptr ? cost(spec(), length) : 0);
  }
  batch_ = nullptr;
}

}  // namespace burnish
