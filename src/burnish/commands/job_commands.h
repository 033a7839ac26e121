#pragma once

// Builds the command line that repeats a job, for its report.

#include "commands/command_flags.h"
#include "pipeline/job.h"
#include "pipeline/output/command_line.h"

namespace burnish {

// A --config that was given as text is shown as `used_config`, which omits the ignored sections.
CommandLine command_of(const Job& job, CompressOptions options, const std::string& used_config);
CommandLine command_of(const Job& job, TrainOptions options, const std::string& used_config);
CommandLine command_of(const Job& job, ConvertOptions options);
CommandLine command_of(const Job& job, CheckOptions options);

}  // namespace burnish
