#pragma once

#include <stdexcept>
#include <string>

#include "burnish/export.h"

namespace burnish {

/// What a job throws. The message says where, what was found and what to do.
class BURNISH_API Error : public std::runtime_error {
 public:
  enum class Kind {
    kInput,    ///< Bad arguments or files.
    kMachine,  ///< The disk, memory, device or network failed.
    kQuality,  ///< Evaluation showed that the output is ruined, so it was not published.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace burnish
