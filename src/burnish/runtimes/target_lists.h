#pragma once

#include "model/layer_index.h"

namespace burnish {

/// The `targets` and `ignore` of a compressed-tensors config, as each runtime reads them.
class TargetLists {
 public:
  enum Reading { kAgrees, kUnclear, kDiffers };

  /// Throws InputError if the section cannot be read.
  TargetLists(const Json& section, const Architecture& architecture);

  /// Returns whether the lists, matched against the runtime's own name for a layer, give the
  /// encoding that the layer is stored in. `stored` is null for a dense layer.
  [[nodiscard]] Reading read(RuntimeId runtime, const std::string& module, const LayerFacts& facts,
                             Role role, const Encoding* stored) const;

  /// Returns the target that vLLM picks, or null if none matches. vLLM takes the first target, in
  /// the config's order, that matches `names[0]`, or else `names[1]`, or else the class.
  /// compressed-tensors differs: it prefers a name to a pattern, and sorts the patterns.
  [[nodiscard]] const QuantizationConfig::Entry* vllm_target(std::span<const std::string> names,
                                                             const std::string& class_name) const;

 private:
  /// `targets` or `ignore`, in the config's order, with full module names as vLLM renames them.
  struct VllmList {
    void add(const Selector& selector, const Architecture& architecture);
    [[nodiscard]] std::optional<size_t> find(std::span<const std::string> names) const;

    size_t size = 0;
    std::map<std::string, size_t> places;
    std::vector<std::pair<size_t, Selector>> patterns;
  };

  [[nodiscard]] bool vllm_agrees(std::span<const std::string> names, Role role,
                                 const Encoding* stored) const;

  QuantizationConfig config_;
  std::vector<QuantizationConfig::Entry> ordered_targets_;
  VllmList vllm_targets_;
  VllmList vllm_ignore_;
};

}  // namespace burnish
