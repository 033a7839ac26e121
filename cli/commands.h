#pragma once

#include "burnish/check.h"
#include "burnish/compress.h"
#include "burnish/convert.h"
#include "burnish/diff.h"
#include "burnish/evaluate.h"
#include "burnish/generate.h"
#include "burnish/train.h"
#include "console.h"

namespace burnish::cli {

/// The flags that every command takes.
struct CommonFlags {
  Runtime runtime;
  bool json = false;
  bool quiet = false;
  bool verbose = false;
};

/// Each of these functions runs a job and prints its result on standard output, as text or as one
/// JSON object.
void run_compress(const CompressOptions& options, const CommonFlags& flags);
enum class CheckOutcome { kSound, kFaulty, kUnsupported };
/// Returns the outcome for the repaired copy if one is written, and otherwise for the input.
CheckOutcome run_check(const CheckOptions& options, const CommonFlags& flags);
void run_convert(const ConvertOptions& options, const CommonFlags& flags);
/// Returns whether the two checkpoints are identical.
bool run_diff(const DiffOptions& options, const CommonFlags& flags);
void run_eval(const EvaluateOptions& options, const CommonFlags& flags);
void run_generate(GenerateOptions options, const CommonFlags& flags);
void run_tokenize(const TokenizeOptions& options, const CommonFlags& flags);
void run_train(const TrainOptions& options, const CommonFlags& flags);

}  // namespace burnish::cli
