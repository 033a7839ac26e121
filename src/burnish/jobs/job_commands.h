#pragma once

// The command that repeats each kind of job, for its report.

#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/train.h"
#include "writing/command_line.h"

namespace burnish {

CommandLine command_of(const Job& job, const CompressOptions& options);
CommandLine command_of(const Job& job, const ConvertOptions& options);
CommandLine command_of(const Job& job, const TrainOptions& options);

}  // namespace burnish
