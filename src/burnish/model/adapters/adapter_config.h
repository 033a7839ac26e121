#pragma once

#include <map>
#include <string>
#include <vector>

#include "quant/names/selector.h"

namespace burnish {

/// The contents of peft's `adapter_config.json`, for a LoRA adapter that can be merged.
class AdapterConfig {
 public:
  static constexpr int64_t kMaxBytes = 16'000'000;
  static constexpr int64_t kMaxRank = 1 << 16;
  /// This limits rank_pattern and alpha_pattern separately.
  static constexpr int64_t kMaxPatterns = 4096;

  /// `source` names the text in messages. Throws InputError if the text is malformed, or describes
  /// an adapter that is not a fixed change of the base model's weights.
  AdapterConfig(const std::string& text, const std::string& source);

  /// `rank_of` and `scale_of` take the name of a module, or of one of `target_parameters`, in the
  /// loaded model.
  [[nodiscard]] int64_t rank_of(const std::string& name) const;
  /// Returns the factor that multiplies B A: alpha / rank, or alpha / sqrt(rank) with rsLoRA.
  [[nodiscard]] double scale_of(const std::string& name) const;

  /// Whether `modules_to_save` gave this module a trained copy of its own.
  [[nodiscard]] bool saves_copy_of(const std::string& module) const;
  /// Returns the rows of this module that `trainable_token_indices` replaces, or null if the config
  /// lists none for it.
  [[nodiscard]] const std::vector<int64_t>* tokens_of(const std::string& module) const;

  std::string base_model;  // A hub id or a path. It may be empty.
  std::string revision;    // The base model's revision on the hub. It may be empty.
  std::string task_type;
  bool dora = false;
  bool lora_bias = false;
  bool fan_in_fan_out = false;
  bool ensure_weight_tying = false;
  std::vector<std::string> target_parameters;
  /// Before release 0.19, peft assumed that every stack of experts is [experts, inputs, outputs].
  bool predates_expert_layouts = true;

 private:
  int64_t rank_ = 0;
  double alpha_ = 0;
  bool rslora_ = false;
  /// These hold `rank_pattern` and `alpha_pattern` in the file's order, since the first match wins.
  std::vector<std::pair<Selector, double>> ranks_;
  std::vector<std::pair<Selector, double>> alphas_;
  std::vector<std::string> modules_to_save_;
  std::map<std::string, std::vector<int64_t>> tokens_;  // The keys are suffixes of module names.
};

}  // namespace burnish
