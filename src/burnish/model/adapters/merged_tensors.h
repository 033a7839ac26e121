#pragma once

// The arithmetic of merging. A merged tensor is never held: each read computes the rows it covers.

#include <map>
#include <mutex>

#include "io/checkpoint.h"

namespace burnish {

/// The two matrices of a LoRA layer, by their names in the adapter. With several experts, A is
/// [experts * rank, inputs] with each expert's rows together, and B is [outputs, rank * experts]
/// with the experts interleaved.
struct LoraPair {
  std::string a;
  std::string b;
  int64_t experts = 1;
  int64_t rank = 0;
  float scale = 0;
};

/// How one tensor is made from the base model and the adapter. The steps apply in the order of
/// these members, in float32, and the result is rounded once. A tensor is seen as a matrix whose
/// rows are its first axis, or its first two if it is a stack of experts.
struct MergeSteps {
  /// Adds one expert's scale * B A, or the transpose of that, to a range of rows.
  struct Update {
    LoraPair pair;
    int64_t expert = 0;
    bool transposed = false;
    int64_t first_row = 0;  // In the tensor.
    int64_t rows = 0;
    int64_t first_product_row = 0;
  };

  TensorInfo result;
  int64_t columns = 1;

  std::string source;  // The tensor to start from.
  bool source_in_adapter = false;
  int64_t source_offset = 0;  // In elements.

  std::vector<Update> updates;  // In order of rows.
  /// DoRA: the adapter's tensor with the norm to give the weights of each output. May be empty.
  std::string magnitudes;
  /// For a bias: B's own bias, to be added times `bias_scale`. May be empty.
  std::string bias;
  float bias_scale = 0;
  /// The adapter's tensor with new rows for some tokens, and each token's row in it.
  std::string token_rows;
  std::map<int64_t, int64_t> tokens;

  [[nodiscard]] int64_t rows() const { return element_count(result.shape) / columns; }
};

/// Reads merged tensors. A value does not depend on how reads are cut or on the number of threads.
/// Thread-safe.
class MergedTensors {
 public:
  /// `backend` works on the host, and must outlive this object.
  MergedTensors(Backend& backend, Checkpoint base, Checkpoint adapter,
                std::map<std::string, MergeSteps> steps);

  /// Throws InputError if the adapter holds a NaN or an infinity.
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes);

  /// About the most that it keeps in memory between reads.
  [[nodiscard]] int64_t cache_bytes() const { return cache_limit_; }

 private:
  /// A and the transpose of B in float32, each with `rank` rows for each expert in turn.
  struct Factors {
    Tensor a;
    Tensor b;
  };
  struct CachedFactors {
    std::mutex loading;
    Factors factors;  // Undefined unless they are in the cache.
    int64_t bytes = 0;
    int64_t last_use = 0;
  };
  struct DoraScales {
    std::mutex loading;
    std::vector<float> values;
  };

  Tensor read_floats(const std::string& name, int64_t first_row, int64_t rows, int64_t columns);
  Factors load_factors(const LoraPair& pair);
  Factors factors_of(const LoraPair& pair);
  Tensor updated_rows(const MergeSteps& steps, int64_t begin, int64_t end);
  std::vector<float> dora_scales(const MergeSteps& steps, int64_t first,
                                 const std::vector<double>& squares);
  const std::vector<float>& column_scales(const MergeSteps& steps);
  Tensor merged_rows(const MergeSteps& steps, int64_t begin, int64_t end);

  Backend& backend_;
  Checkpoint base_;
  Checkpoint adapter_;
  std::map<std::string, MergeSteps> steps_;
  std::map<std::string, DoraScales> column_scales_;  // By the name of the merged tensor.

  std::mutex cache_mutex_;  // Guards all of the cache but its `loading` mutexes.
  std::map<std::string, CachedFactors> cache_;  // By the name of A.
  std::vector<CachedFactors*> cached_;
  int64_t cached_bytes_ = 0;
  int64_t cache_limit_ = 0;
  int64_t clock_ = 0;
};

}  // namespace burnish
