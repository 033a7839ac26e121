#pragma once

#include "model/layer_index.h"

namespace burnish {

/// The `targets` and `ignore` of a compressed-tensors config, as vLLM reads them.
class VllmLists {
 public:
  /// Throws InputError if the section cannot be read.
  VllmLists(const Json& section, const Architecture& architecture);

  /// Returns kLoads if the lists, matched against vLLM's own names for a layer, give the encoding
  /// that the layer is stored in. `stored` is null for a dense layer.
  [[nodiscard]] LoadOutcome outcome(const LinearLayer& layer, const LayerFacts& facts,
                                    const Encoding* stored) const;

  /// Returns the target that vLLM picks, or null if none matches. vLLM takes the first target, in
  /// the config's order, that matches `names[0]`, or else `names[1]`, or else the class.
  /// compressed-tensors differs: it prefers a name to a pattern, and sorts the patterns.
  [[nodiscard]] const QuantizationConfig::Entry* target(std::span<const std::string> names,
                                                        const std::string& class_name) const;

 private:
  /// `targets` or `ignore`, in the config's order, with full module names as vLLM renames them.
  struct List {
    void add(const Selector& selector, const Architecture& architecture);
    [[nodiscard]] std::optional<size_t> find(std::span<const std::string> names) const;

    size_t size = 0;
    std::map<std::string, size_t> places;
    std::vector<std::pair<size_t, Selector>> patterns;
  };

  std::vector<QuantizationConfig::Entry> entries_;  // In the order of `targets_`.
  List targets_;
  List ignore_;
};

}  // namespace burnish
