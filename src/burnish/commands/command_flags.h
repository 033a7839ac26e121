#pragma once

// The flags of each command, stated once. The executable parses them into a command's options, and
// the report turns the options back into the command line that repeats a job.

#include <variant>

#include "burnish/check.h"
#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/diff.h"
#include "burnish/generate.h"
#include "burnish/train.h"

namespace burnish {

struct Flag {
  enum Trait {
    kRequired = 1,
    kPath = 2,        // The value may be a local path, which a report shows by its name alone.
    kRepository = 4,  // The value may hold a password, so a report shows a placeholder.
    kUnreported = 8,  // A report does not list the flag.
  };

  std::string name;  // Such as "--seed", "-o,--output" or, for a positional argument, "MODEL".
  /// The member of the options that the flag sets. A flag with a list may be repeated.
  std::variant<bool*, int64_t*, uint64_t*, double*, std::string*, std::optional<int64_t>*,
               std::optional<double>*, std::vector<std::string>*>
      value;
  std::string help;
  int traits = 0;
};

struct FlagGroup {
  std::string title;  // The heading in --help. Groups without a title share the first heading.
  std::vector<Flag> flags;
};
using FlagGroups = std::vector<FlagGroup>;

/// Each function returns a command's flags in the order in which a report lists them. The flags
/// point into `options`. Flags that every command takes, such as --threads, are not included.
FlagGroups flags_of(CheckOptions& options);
FlagGroups flags_of(CompressOptions& options);
FlagGroups flags_of(ConvertOptions& options);
FlagGroups flags_of(DiffOptions& options);
FlagGroups flags_of(EvaluateOptions& options);
FlagGroups flags_of(GenerateOptions& options);
FlagGroups flags_of(TokenizeOptions& options);
FlagGroups flags_of(TrainOptions& options);

}  // namespace burnish
