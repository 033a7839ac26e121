// Writes a model's logits for the Python tests to compare with transformers'.
//
//   burnish_logits MODEL DATASET OUT.safetensors [RANKS]
//
// For sample i, `prefill.i` has the logits of every position, from one batch of all the samples.
// `decoded.i` has those from the middle of the sample on, or from past its images if that is later,
// token by token through the cache.

#include <cstdio>

#include "base/error.h"
#include "data/dataset.h"
#include "model/decoder.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

std::vector<Tensor> prefill(Backend& backend, const Model& model, const Samples& rows) {
  std::vector<Tensor> results;
  const Head head = model.load_head(backend);
  for (Batch& batch : model.embed_samples(backend, rows, model.run_tower(backend, rows))) {
    for (int64_t i = 0; i < model.block_count(); ++i) {
      model.load_block(backend, i).forward(backend, batch);
    }
    const Tensor logits = head(backend, batch.hidden);
    int64_t first = 0;
    for (const Segment& segment : batch.segments) {
      results.push_back(logits.slice_rows(first, first + std::ssize(segment.ids)));
      first += std::ssize(segment.ids);
    }
  }
  return results;
}

Tensor decode(Backend& backend, const Model& model, const Sample& row) {
  const Decoder decoder(backend, model);
  const int64_t length = std::ssize(row);
  const int64_t middle =
      std::max(length / 2, row.images.empty() ? 0 : row.images.back().tokens.end);
  const std::vector<Batch> outputs = model.run_tower(backend, {&row, 1});
  std::span<const Batch> seen = outputs;
  const SampleImages images = take_images(row, seen);
  KvCache cache(length);
  Tensor logits(DType::kF32, {length - middle, model.spec().vocabulary});
  for (int64_t i = middle; i < length; ++i) {
    const int64_t first = i == middle ? 0 : i;
    backend.copy(
        decoder.predict({{std::span(row).subspan(first, i + 1 - first), first, &cache, images}}),
        logits.slice_rows(i - middle, i - middle + 1));
  }
  return logits;
}

void run(Job& job, const char* folder, const char* ids, const char* output) {
  const Model model = job.open_model(folder).sharded(job.ranks);
  const Samples rows =
      read_dataset(job, job.companion, model, ids, {}, {kMaxSamples, INT32_MAX}).samples;
  const std::vector<Tensor> prefilled = prefill(job.backend, model, rows);
  std::map<std::string, Tensor> results;
  for (size_t i = 0; i < rows.size(); ++i) {
    results[fmt::format("prefill.{}", i)] = prefilled[i];
    results[fmt::format("decoded.{}", i)] = decode(job.backend, model, rows[i]);
  }
  if (!job.ranks.is_first()) return;
  std::vector<TensorInfo> layout;
  for (const auto& [name, tensor] : results)
    layout.push_back({name, tensor.dtype(), tensor.shape()});
  TensorFileWriter writer(output, layout, {});
  for (const auto& [name, tensor] : results) writer.write(name, 0, tensor.bytes());
  writer.finish();
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  try {
    BURNISH_ASSERT(argc == 4 || argc == 5);
    burnish::run_job({.ranks = argc == 5 ? std::stoi(argv[4]) : 1},
                     [&](burnish::Job& job) { burnish::run(job, argv[1], argv[2], argv[3]); });
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
