#pragma once

#include "base/json.h"
#include "io/redaction.h"

namespace burnish {

/// The command, for a POSIX shell, that repeats a job into a folder named OUT. It goes into the
/// report, so a file appears by its name alone.
struct CommandLine {
  Json::Members members;  // The report's `job`, `model` and `command`.
  Redactor redactor;      // Hides the command's paths and secrets in the rest of the report.
};

}  // namespace burnish
