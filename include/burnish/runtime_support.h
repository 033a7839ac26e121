#pragma once

#include <string>

namespace burnish {

/// What vLLM or transformers makes of a checkpoint. docs/runtimes.md says how that is known.
struct RuntimeSupport {
  std::string name;     ///< "vLLM" or "transformers".
  std::string release;  ///< The release that the status holds for.
  /// "loads", "refuses" (it stops with an error), "misreads" (it may run wrong weights with no
  /// error) or "unknown".
  std::string status;
  /// Why, in a sentence. If the runtime loads the checkpoint, this is empty, or says what has to be
  /// done before the model is called.
  std::string reason;
};

}  // namespace burnish
