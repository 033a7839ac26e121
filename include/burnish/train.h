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
  std::string output;   ///< As in CompressOptions, or that of a run to go on with.
  std::string dataset;  ///< See docs/datasets.md.
  /// The settings of docs/training.md, with a `sparsity:` block: a path, or the text itself.
  std::string config;
  int64_t steps = 0;
  std::string teacher;             ///< A model to distil from; may be empty.
  std::optional<int64_t> samples;  ///< Rows to train on. Unset: all that evaluation leaves.
  std::optional<int64_t> seq_len;  ///< As in EvaluateOptions.
  int64_t eval_samples = 8;        ///< Other rows to measure the written model on; 0 skips that.
  uint64_t seed = 0;
  bool overwrite = false;
  sparse::Extensions extensions;
  DatasetOptions reading;
  std::string adapter;           ///< As in CompressOptions.
  std::optional<double> max_kl;  ///< As in CompressOptions.
};

struct TrainResult {
  int64_t steps = 0;
  int64_t resumed_from = 0;    ///< The step of the checkpoint that this run went on from.
  int64_t tokens = 0;          ///< In all the steps.
  std::vector<double> losses;  ///< Of each step.
  double sparsity = 0;         ///< The share of the masked tensors' weights that is pruned.
  int64_t masked_tensors = 0;
  int64_t output_bytes = 0;  ///< Of the written safetensors files.
  /// The written files against the source, on rows that were not trained on.
  std::optional<Evaluation> evaluation;
  std::vector<std::string> warnings;
  std::string checkpoint;  ///< The folder of the last checkpoint, from which more steps can follow.
};

/// Trains a whole model under masks, and writes it dense, in the source's types. Throws Error, and
/// then leaves `output` as it was but for the last checkpoint, from which the same call goes on.
BURNISH_API TrainResult train(const TrainOptions& options, const Runtime& runtime = {});

}  // namespace burnish
