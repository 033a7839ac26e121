// Writes a model's gradients for the Python tests to compare with PyTorch's.
//
//   burnish_gradients MODEL IDS.jsonl OUT.safetensors
//
// The loss is the mean over all the samples' predictions. Linear weights are [out, in].

#include <cstdio>

#include "base/error.h"
#include "data/drawing.h"
#include "data/id_lines.h"
#include "model/families/family.h"
#include "training/backprop.h"

namespace burnish {
namespace {

void run(const char* folder, const char* ids, const char* output) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const Model model = as_model(Checkpoint(folder)).in_memory(*backend);
  IdLines lines(ids, model.spec().vocabulary);
  const Samples rows = lines.take(IndexSampler(lines.count(), {}).draw(INT64_MAX));
  std::vector<TensorInfo> layout;
  std::vector<Tensor> gradients;
  for (const HeldTensor& tensor : model.parameters().held()) {
    layout.push_back({tensor.name, DType::kF32, tensor.shape()});
    gradients.push_back(ops::zeros(*backend, DType::kF32, tensor.shape()));
  }
  Backprop(*backend, model, gradients, nullptr, true)
      .add(rows, token_count(rows) - std::ssize(rows), {});
  TensorFileWriter writer(output, layout, {});
  for (size_t i = 0; i < layout.size(); ++i) writer.write(layout[i].name, 0, gradients[i].bytes());
  writer.finish();
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  try {
    BURNISH_ASSERT(argc == 4);
    burnish::run(argv[1], argv[2], argv[3]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
