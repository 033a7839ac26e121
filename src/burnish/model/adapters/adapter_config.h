#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "quant/names/selector.h"

namespace burnish {

/// What peft's `adapter_config.json` says about a LoRA adapter that can be merged.
class AdapterConfig {
 public:
  static constexpr int64_t kMaxBytes = 16'000'000;
  static constexpr int64_t kMaxRank = 1 << 16;
  static constexpr int64_t kMaxPatterns = 4096;  // In each of rank_pattern and alpha_pattern.

  /// `source` names the text in messages. Throws InputError if the text is malformed, or describes
  /// an adapter that is not a fixed change of the base model's weights.
  AdapterConfig(const std::string& text, const std::string& source);

  /// These two take the name of a module, or of one of `target_parameters`, in the loaded model.
  [[nodiscard]] int64_t rank_of(const std::string& name) const;
  /// The factor of B A: alpha / rank, or alpha / sqrt(rank) with rsLoRA.
  [[nodiscard]] double scale_of(const std::string& name) const;

  /// Whether `modules_to_save` gave this module a trained copy of its own.
  [[nodiscard]] bool saves_copy_of(const std::string& module) const;
  /// The rows of this module that `trainable_token_indices` replaces. Null if it does not say.
  [[nodiscard]] const std::vector<int64_t>* tokens_of(const std::string& module) const;

  std::string base_model;  // A hub id or a path. It may be empty.
  std::string revision;    // Of the base model on the hub. It may be empty.
  std::string task_type;
  bool dora = false;
  bool lora_bias = false;
  bool fan_in_fan_out = false;
  bool ensure_weight_tying = false;
  std::vector<std::string> target_parameters;
  /// Before release 0.19, peft took every stack of experts to be [experts, inputs, outputs].
  bool predates_expert_layouts = true;

 private:
  struct Override {
    Selector pattern;
    double value;
  };
  static double value_for(const std::string& name, const std::vector<Override>& overrides,
                          double fallback);

  int64_t rank_ = 0;
  double alpha_ = 0;
  bool rslora_ = false;
  std::vector<Override> ranks_;  // In the order of the file, since the first match counts.
  std::vector<Override> alphas_;
  std::vector<std::string> modules_to_save_;
  std::map<std::string, std::vector<int64_t>> tokens_;  // By the end of a module's name.
};

}  // namespace burnish
