#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"

namespace burnish {

/// How a dataset is read; see docs/datasets.md.
struct DatasetOptions {
  std::string split;        ///< Such as "test[:512]". Empty: "train", or the only split.
  std::string subset;       ///< The config of a hub dataset that has several.
  std::string text_column;  ///< If empty, the column is detected by its name.
  std::string dvc_repository;
  /// Settings of the model's image processor, each as "KEY=VALUE".
  std::vector<std::string> image_options;
  bool streaming = false;    ///< Reads a hub dataset's first samples without downloading the rest.
  bool concatenate = false;  ///< Joins the text samples, and splits them into fixed-length windows.
};

struct TokenizeOptions {
  std::string model;  ///< A folder or a hub id.
  std::string dataset;
  std::string output;              ///< A file whose name ends in ".safetensors".
  std::optional<int64_t> samples;  ///< The number of samples to draw. The default is all.
  uint64_t seed = 0;
  bool overwrite = false;
  DatasetOptions reading;
};

struct TokenizeResult {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t image_rows = 0;
  int64_t output_bytes = 0;
};

/// Tokenizes a dataset and saves it as a token set, a file that any job accepts as its `dataset`.
/// Throws Error.
BURNISH_API TokenizeResult tokenize(const TokenizeOptions& options, const Runtime& runtime = {});

}  // namespace burnish
