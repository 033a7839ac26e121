#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"
#include "burnish/runtime_support.h"

namespace burnish {

struct CheckOptions {
  std::string model;  ///< A folder or a hub id.
  /// With either of these two, whatever vLLM would refuse is a fault.
  std::string gpu;  ///< Such as "H100", "RTX 4090" or "8.9".
  std::optional<int64_t> tensor_parallel;
  std::string output;  ///< If given, where to write a repaired copy.
  bool overwrite = false;
};

/// Only a fault makes a checkpoint unsound.
enum class Severity { kNote, kWarning, kFault };

/// One thing that is wrong, wherever it occurs.
struct Finding {
  std::string code;  ///< One of those in docs/check.md.
  Severity severity = Severity::kFault;
  std::string message;                ///< About the first subject.
  std::vector<std::string> subjects;  ///< Files, tensors, layers or config keys.
  std::string repair;                 ///< Empty if there is none.
  std::string cost;                   ///< Of that repair.
};

struct VllmSupport {
  std::string release;  ///< That the table was made from, and its date.
  std::string date;
  std::string gpu;  ///< As it was understood. Empty if none was given.
  int64_t tensor_parallel = 1;
  std::map<std::string, int64_t> kernels;      ///< How many quantized layers each runs.
  std::vector<int64_t> tensor_parallel_sizes;  ///< Those up to 16 that work. Empty if not known.
};

struct CheckReport {
  std::vector<Finding> findings;  ///< The gravest first.
  int64_t bytes = 0;              ///< Of the safetensors files, if they could be opened.
  /// How its layers are quantized, in words, and how many are so.
  std::map<std::string, int64_t> encodings;
  /// If a GPU or a size was given, and the layers could be read.
  std::optional<VllmSupport> vllm;
  /// What vLLM, on that GPU if one was given, and transformers make of the checkpoint.
  std::vector<RuntimeSupport> runtimes;

  [[nodiscard]] bool sound() const {
    return std::none_of(findings.begin(), findings.end(), [](const Finding& finding) {
      return finding.severity == Severity::kFault;
    });
  }
};

struct CheckResult : CheckReport {
  std::optional<CheckReport> repaired;  ///< Of the copy, if one was written.
  std::vector<std::string> warnings;
};

/// Reads a checkpoint through, and never changes it. Damage is a finding: this throws Error only
/// for bad options, for a path that holds no model at all, and if the machine fails.
BURNISH_API CheckResult check(const CheckOptions& options, const Runtime& runtime = {});

}  // namespace burnish
