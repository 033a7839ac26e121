#pragma once

#include "commands/command_flags.h"
#include "terminal.h"

namespace burnish::cli {

/// Each overload runs a job and prints its result on standard output, as text or as one JSON
/// object. `check` and `diff` also set the terminal's exit status from what they found.
void run_command(Terminal& terminal, const CheckOptions& options);
void run_command(Terminal& terminal, const CompressOptions& options);
void run_command(Terminal& terminal, const ConvertOptions& options);
void run_command(Terminal& terminal, const DiffOptions& options);
void run_command(Terminal& terminal, const EvaluateOptions& options);
void run_command(Terminal& terminal, GenerateOptions options);
void run_command(Terminal& terminal, const TokenizeOptions& options);
void run_command(Terminal& terminal, const TrainOptions& options);

}  // namespace burnish::cli
