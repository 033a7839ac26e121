#pragma once

// The threaded kernels that are too long for cpu_backend.cpp. Unless stated, each implements the
// Backend function of the same name.

#include "backend/cpu/machine.h"

namespace burnish::cpu {

// products.cpp

/// Whether a compute type runs on Int16Kernels, where the CPU has them. Every other product is in
/// float32, since this back end has no BF16 kernel.
constexpr bool uses_int16(ComputeType type) { return type == ComputeType::kAny16Bit; }
void gemm(Machine& machine, const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c);
void syrk(Machine& machine, const Tensor& x, const Tensor& sum, ComputeType type);
void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out, ComputeType type);

// cholesky.cpp

bool cholesky(Machine& machine, const Tensor& a);
/// Returns the kernel family that OpenBLAS chose for this CPU, such as "SkylakeX".
std::string openblas_kernel();

// attention.cpp

void attention(Machine& machine, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);
/// Replaces a query's dot products with its visible keys by unnormalised softmax weights. Returns
/// the softmax's denominator.
float softmax_numerators(const VectorKernels& vectors, float scale, HeadBias bias, int64_t size,
                         float* row);

// recurrence.cpp

void recurrence(Machine& machine, const RecurrenceShape& shape,
                std::span<const RecurrenceSequence> sequences);

// sparse_backend.cpp and training_backend.cpp

/// These make the objects behind Backend::sparse and Backend::training, compiled for the best
/// instruction set that this CPU has.
std::unique_ptr<SparseBackend> make_sparse_backend();
std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine);

}  // namespace burnish::cpu
