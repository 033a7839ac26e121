#pragma once

#include <string>

namespace burnish {

/// Whether vLLM or transformers loads a checkpoint. docs/runtimes.md says how Burnish knows.
struct RuntimeSupport {
  std::string name;     ///< "vLLM" or "transformers".
  std::string release;  ///< The release that the status holds for.
  /// "loads", "refuses" (it stops with an error), "misreads" (it may run wrong weights with no
  /// error) or "unknown".
  std::string status;
  /// The reason for the status, in a sentence. If the runtime loads the checkpoint, the reason is
  /// empty, or says what must be done before the model is called.
  std::string reason;
};

}  // namespace burnish
