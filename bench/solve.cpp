// Burnish's side of bench/solve.py: one GPTQ solve, from a finished Hessian to codes.
//
//   burnish_solve PROBLEM.safetensors CODES.safetensors
//
// The problem holds `weight` and `inputs`. Prints the time as JSON.

#include <chrono>
#include <cstdio>

#include "algorithms/algorithm.h"
#include "base/error.h"
#include "io/tensor_file.h"
#include "quant/formats/format.h"

namespace burnish {
namespace {

void run(const char* problem_path, const char* codes_path) {
  const TensorFileReader file(problem_path);
  const Tensor weight = file.read("weight");
  Hessian hessian(*make_cpu_backend(), weight.columns());
  hessian.add(*make_cpu_backend(), file.read("inputs"));

  // A new back end has no buffers to reuse, so the time includes its page faults.
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  Log log;
  const auto start = std::chrono::steady_clock::now();
  const QuantParams params = fit_min_max(*backend, weight, find_preset("W4A16").weights);
  const Tensor codes =
      kGptqAlgorithm.quantize(*backend, {"weight", {weight}, {params}, false, {&hessian}}, log)[0]
          .codes;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

  TensorFileWriter writer(codes_path, {{"codes", codes.dtype(), codes.shape()}}, {});
  writer.write("codes", 0, codes.bytes());
  writer.finish();
  const Json result =
      Json::object({{"seconds", time.count()}, {"backend", backend->description()}});
  std::puts(result.dump().c_str());
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  try {
    BURNISH_ASSERT(argc == 3);
    burnish::run(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
