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
  std::string text_column;  ///< Empty: rows are recognised by their columns.
  std::string dvc_repository;
  /// Settings of the model's image processor, each as "KEY=VALUE".
  std::vector<std::string> image_options;
  bool streaming = false;    ///< Takes a hub dataset's first rows, and downloads no others.
  bool concatenate = false;  ///< Joins rows of text, and splits them into windows.
};

struct TokenizeOptions {
  std::string model;  ///< A folder or a hub id.
  std::string dataset;
  std::string output;              ///< A file whose name ends in ".safetensors".
  std::optional<int64_t> samples;  ///< Rows to draw. Unset: all.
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

/// Saves a dataset as a token set, which any job takes as its `dataset`. Throws Error.
BURNISH_API TokenizeResult tokenize(const TokenizeOptions& options, const Runtime& runtime = {});

}  // namespace burnish
