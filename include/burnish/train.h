#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "burnish/dataset.h"
#include "burnish/evaluate.h"
#include "burnish/export.h"
#include "burnish/runtime.h"
#include "burnish/sparse.h"

namespace burnish {

struct TrainOptions {
  std::string model;    ///< A folder or a hub id.
  std::string output;   ///< As in CompressOptions, or the output of a run to resume.
  std::string dataset;  ///< See docs/datasets.md.
  /// The settings of docs/training.md, with a `sparsity:` block: a path, or the text itself.
  std::string config;
  int64_t steps = 0;
  std::string teacher;  ///< A teacher model for distillation; may be empty.
  /// The number of training samples. The default is all that are not held out.
  std::optional<int64_t> samples;
  std::optional<int64_t> seq_len;  ///< As in EvaluateOptions.
  int64_t eval_samples = 8;  ///< Held-out samples to evaluate the output on; 0 skips evaluation.
  uint64_t seed = 0;
  bool overwrite = false;
  sparse::Extensions extensions;
  DatasetOptions reading;
  std::string adapter;           ///< As in CompressOptions.
  std::optional<double> max_kl;  ///< As in CompressOptions.
};

struct TrainResult {
  int64_t steps = 0;
  int64_t resumed_from = 0;    ///< The step of the checkpoint that this run resumed from.
  int64_t tokens = 0;          ///< The total over all steps.
  std::vector<double> losses;  ///< The loss of each step.
  double sparsity = 0;         ///< The fraction of the masked tensors' weights that is pruned.
  int64_t masked_tensors = 0;
  int64_t output_bytes = 0;  ///< The size of the written safetensors files.
  /// The output compared with the source, on held-out samples.
  std::optional<Evaluation> evaluation;
  std::vector<std::string> warnings;
  std::string checkpoint;  ///< The folder of the last checkpoint, from which training can continue.
};

/// Trains a whole model with sparsity masks, and writes it dense, in the source's dtypes. Throws
/// Error on failure. `output` is then unchanged, except for the last checkpoint, from which the
/// same call resumes.
BURNISH_API TrainResult train(const TrainOptions& options, const Runtime& runtime = {});

}  // namespace burnish
