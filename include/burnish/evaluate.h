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
  /// The number of samples, taken from the start of the dataset. The default is 8, or more if a
  /// file's samples are short, up to the 16,384 tokens of 8 full-length samples.
  std::optional<int64_t> samples;
  /// The maximum tokens per sample. The default is 2,048 (512 for "self"), or the model's context
  /// length if that is shorter.
  std::optional<int64_t> seq_len;
  uint64_t seed = 0;  ///< Used only for the dataset "self".
  DatasetOptions reading;
  std::string adapter;  ///< As in CompressOptions. It applies to `model`, not to `reference`.
};

/// The metrics are means over all predicted tokens: every token but the first of each sample.
struct Evaluation {
  int64_t rows = 0;
  int64_t tokens = 0;
  double perplexity = 0;
  /// The remaining members are set only if there is a reference.
  std::optional<double> reference_perplexity;
  std::optional<double> kl;  ///< KL(reference || model), in nats per token.
  std::optional<double> top1_agreement;
  std::optional<double> image_kl;  ///< The KL divergence over the samples with images, if any.
  /// The quality, judged for the model's scheme: "good", "fair", "poor" or "ruined". It is empty
  /// unless `evaluate` knows that the model is quantized or pruned.
  std::string verdict;
  std::string verdict_text;  ///< The verdict and its reason, in a sentence.
};

/// Measures a model on a dataset, holding one block in memory at a time. Throws Error.
BURNISH_API Evaluation evaluate(const EvaluateOptions& options, const Runtime& runtime = {});

}  // namespace burnish
