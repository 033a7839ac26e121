#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "burnish/dataset.h"
#include "burnish/export.h"
#include "burnish/runtime.h"

namespace burnish {

struct EvaluateOptions {
  std::string model;      ///< A folder or a hub id, dense or compressed.
  std::string dataset;    ///< See docs/datasets.md.
  std::string reference;  ///< The model to compare with; may be empty.
  /// How many rows to use, from the start. Unset: 8, or as many short rows of a file as have
  /// 16,384 tokens, which is what 8 full ones have.
  std::optional<int64_t> samples;
  /// Tokens a row. Unset: 2,048, or the model's context if that is shorter; 512 for "self".
  std::optional<int64_t> seq_len;
  uint64_t seed = 0;  ///< Only "self" draws on it.
  DatasetOptions reading;
  std::string adapter;  ///< As in CompressOptions. It applies to `model`, not to `reference`.
};

/// Means over all predicted tokens, which are all but the first of each row.
struct Evaluation {
  int64_t rows = 0;
  int64_t tokens = 0;
  double perplexity = 0;
  /// The rest are set when there is a reference.
  std::optional<double> reference_perplexity;
  std::optional<double> kl;  ///< KL(reference || model), in nats a token.
  std::optional<double> top1_agreement;
  std::optional<double> image_kl;  ///< Over the rows that have images, if any do.
  /// How good that is for the model's scheme: "good", "fair", "poor" or "ruined". It is empty for a
  /// model that `evaluate` does not know to be quantized or pruned.
  std::string verdict;
  std::string verdict_text;  ///< The same in a sentence, with its reason.
};

/// Measures a model on a dataset, holding one block in memory at a time. Throws Error.
BURNISH_API Evaluation evaluate(const EvaluateOptions& options, const Runtime& runtime = {});

}  // namespace burnish
