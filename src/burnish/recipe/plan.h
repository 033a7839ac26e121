#pragma once

#include "algorithms/algorithm.h"
#include "recipe/survey.h"

namespace burnish {

/// What becomes of each tensor of a source, into which it points. It drives both the work and the
/// saved config, so the two cannot disagree.
struct Plan {
  struct Layer {
    std::string name;
    Slice source;
    QuantizedLayer target;
  };
  /// A matrix that is written dense, `offset` bytes into a tensor.
  struct Decoded {
    Slice source;
    std::string name;
    int64_t offset = 0;
  };
  struct Copied {
    TensorInfo source;
    std::string name;
  };

  const Algorithm* algorithm = nullptr;  // Null if the source's own codes are kept.
  bool calibrates = false;
  std::vector<std::vector<Layer>> sets;  // The quantized layers, as a runtime fuses them.
  std::vector<Decoded> decoded;
  std::vector<Copied> copied;

  std::vector<TensorInfo> dense_output;
  std::vector<TensorInfo> quantized_output;
  Json config;
};

/// Given a plan's `sets`, settles all the other tensors and the config, in `dialect` or in none.
/// `kv_cache` is what that config says of the cache. Throws InputError if it cannot say all this.
void complete_plan(Plan& plan, const Source& source, const Survey& survey, const Dialect* dialect,
                   const Json& kv_cache, Log& log);

}  // namespace burnish
