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
  int64_t input_bytes = 0;  ///< The size of the safetensors files.
  int64_t output_bytes = 0;
  /// A description of each way in which the source's layers were quantized, and the number of such
  /// layers.
  std::map<std::string, int64_t> encodings;
  std::vector<std::string> warnings;
  std::vector<RuntimeSupport> runtimes;  ///< As in CompressResult.
};

/// Dequantizes a checkpoint, or stores the same codes and scales in another tool's format. Throws
/// Error on failure, or if the conversion would be lossy, and then leaves `output` as `compress`
/// does.
BURNISH_API ConvertResult convert(const ConvertOptions& options, const Runtime& runtime = {});

}  // namespace burnish
