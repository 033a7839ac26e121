#pragma once

// The arithmetic of merging. A merged tensor is never kept in memory: each read computes the rows
// that it covers.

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

/// Describes how one tensor is computed from the base model and the adapter. The steps apply in the
/// order of the members, in float32, and the result is rounded once. A tensor is viewed as a matrix
/// whose rows are its first axis, or its first two axes for a stack of experts.
struct MergeSteps {
  /// Adds one expert's scale * B A, or its transpose, to a range of rows.
  struct Update {
    LoraPair pair;
    int64_t expert = 0;
    bool transposed = false;
    int64_t first_row = 0;  // The first row in the merged tensor.
    int64_t rows = 0;
    int64_t first_product_row = 0;
  };

  TensorInfo result;
  int64_t columns = 1;

  std::string source;  // The tensor to start from.
  bool source_in_adapter = false;
  int64_t source_offset = 0;  // The offset into `source`, in elements.

  std::vector<Update> updates;  // The updates are sorted by row.
  /// The adapter's tensor with DoRA's magnitudes, the target norm of each output channel. It may be
  /// empty.
  std::string magnitudes;
  /// If the merged tensor is a bias, this names the bias of lora_B, which is added times
  /// `bias_scale`. It may be empty.
  std::string bias;
  float bias_scale = 0;
  /// The adapter's tensor with new rows for the trainable tokens, and a map from token id to its
  /// row in that tensor.
  std::string token_rows;
  std::map<int64_t, int64_t> tokens;

  [[nodiscard]] int64_t rows() const { return element_count(result.shape) / columns; }
};

/// Reads merged tensors. The values do not depend on how reads are split or on the number of
/// threads. Thread-safe.
class MergedTensors {
 public:
  /// `backend` must be a host backend, and must outlive this object.
  MergedTensors(Backend& backend, Checkpoint base, Checkpoint adapter,
                std::map<std::string, MergeSteps> steps);

  /// Throws InputError if the adapter holds a NaN or an infinity.
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes);

  /// Returns roughly the most memory that this object keeps between reads.
  [[nodiscard]] int64_t cache_bytes() const { return cache_limit_; }

 private:
  /// A and the transpose of B, in float32. Each has `rank` consecutive rows for each expert.
  struct Factors {
    Tensor a;
    Tensor b;
  };
  struct CachedFactors {
    std::mutex loading;
    Factors factors;  // The tensors are undefined unless they are in the cache.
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
  std::map<std::string, DoraScales> column_scales_;  // The key is the merged tensor's name.

  std::mutex cache_mutex_;  // This guards the whole cache, except for the `loading` mutexes.
  std::map<std::string, CachedFactors> cache_;  // The key is the name of A.
  std::vector<CachedFactors*> cached_;
  int64_t cached_bytes_ = 0;
  int64_t cache_limit_ = 0;
  int64_t clock_ = 0;
};

}  // namespace burnish
