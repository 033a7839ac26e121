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
  /// If `gpu` or `tensor_parallel` is set, anything that vLLM would refuse is a fault.
  std::string gpu;  ///< Such as "H100", "RTX 4090" or "8.9".
  std::optional<int64_t> tensor_parallel;
  std::string output;  ///< If given, where to write a repaired copy.
  bool overwrite = false;
};

/// Only a fault makes a checkpoint unsound.
enum class Severity { kNote, kWarning, kFault };

/// One problem, with all the places where it occurs.
struct Finding {
  std::string code;  ///< One of the codes in docs/check.md.
  Severity severity = Severity::kFault;
  std::string message;                ///< Describes the first of `subjects`.
  std::vector<std::string> subjects;  ///< Files, tensors, layers or config keys.
  std::string repair;                 ///< Empty if no repair exists.
  std::string cost;                   ///< What the repair costs, in words.
};

struct VllmSupport {
  std::string release;  ///< The vLLM release that the kernel table describes; `date` is its date.
  std::string date;
  std::string gpu;  ///< The GPU as it was recognized. Empty if none was given.
  int64_t tensor_parallel = 1;
  /// The number of quantized layers that each kernel runs.
  std::map<std::string, int64_t> kernels;
  std::vector<int64_t> tensor_parallel_sizes;  ///< The sizes up to 16 that work. Empty if unknown.
};

struct CheckReport {
  std::vector<Finding> findings;  ///< The most severe come first.
  int64_t bytes = 0;              ///< The size of the safetensors files, if they could be opened.
  /// A description of each way in which layers are quantized, and the number of such layers.
  std::map<std::string, int64_t> encodings;
  /// Set if a GPU or a tensor-parallel size was given, and the layers could be read.
  std::optional<VllmSupport> vllm;
  /// Whether vLLM (on `gpu`, if one was given) and transformers load the checkpoint.
  std::vector<RuntimeSupport> runtimes;

  [[nodiscard]] bool sound() const {
    return std::none_of(findings.begin(), findings.end(), [](const Finding& finding) {
      return finding.severity == Severity::kFault;
    });
  }
};

struct CheckResult : CheckReport {
  std::optional<CheckReport> repaired;  ///< The report on the repaired copy, if one was written.
  std::vector<std::string> warnings;
};

/// Reads a whole checkpoint, and never changes it. Damage is reported as a finding. Throws Error
/// only for bad options, for a path that holds no model at all, and if the machine fails.
BURNISH_API CheckResult check(const CheckOptions& options, const Runtime& runtime = {});

}  // namespace burnish
