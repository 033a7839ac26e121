#pragma once

// Builds the command line that repeats a job, for its report.

#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/train.h"
#include "pipeline/job.h"
#include "pipeline/output/command_line.h"

namespace burnish {

// A --config that was given as text is shown as `used_config`, which omits the ignored sections.
CommandLine command_of(const Job& job, const CompressOptions& options,
                       const std::string& used_config);
CommandLine command_of(const Context& context, const ConvertOptions& options);
CommandLine command_of(const Context& context, const TrainOptions& options,
                       const std::string& used_config);

}  // namespace burnish
