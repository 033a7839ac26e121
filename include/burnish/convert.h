#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"
#include "burnish/runtime_support.h"

namespace burnish {

struct ConvertOptions {
  std::string model;   ///< A quantized model: a folder or a hub id.
  std::string output;  ///< As in CompressOptions.
  std::string to;      ///< "dense", "compressed-tensors", "awq" or "gptq".
  bool overwrite = false;
  std::string adapter;  ///< As in CompressOptions.
  std::string runtime;  ///< As in CompressOptions.
};

struct ConvertResult {
  int64_t input_bytes = 0;  ///< Of the safetensors files.
  int64_t output_bytes = 0;
  /// How the source's layers were quantized, in words, and how many were so.
  std::map<std::string, int64_t> encodings;
  std::vector<std::string> warnings;
  std::vector<RuntimeSupport> runtimes;  ///< As in CompressResult.
};

/// Decodes a quantized checkpoint, or stores the same codes and scales in another tool's layout.
/// Throws Error, also if that layout would lose something, and then leaves `output` as `compress`
/// does.
BURNISH_API ConvertResult convert(const ConvertOptions& options, const Runtime& runtime = {});

}  // namespace burnish
