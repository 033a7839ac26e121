#pragma once

// The command that repeats each kind of job, for its report.

#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/train.h"
#include "pipeline/output/command_line.h"

namespace burnish {

// A --config that was given as text is shown as `used_config`, which lacks its ignored sections.
CommandLine command_of(const Job& job, const CompressOptions& options,
                       const std::string& used_config);
CommandLine command_of(const Job& job, const ConvertOptions& options);
CommandLine command_of(const Job& job, const TrainOptions& options, const std::string& used_config);

}  // namespace burnish
