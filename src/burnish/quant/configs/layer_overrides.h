#pragma once

#include <map>

#include "quant/formats/format.h"
#include "quant/names/selector.h"

namespace burnish {

/// Returns a module's name without the prefixes in which checkpoints, configs and runtimes differ:
/// "model.language_model.layers.0" and "language_model.model.layers.0" both give "layers.0".
std::string without_model_prefixes(std::string_view module);

/// A config's per-layer overrides, each of which gives layers another encoding or leaves them
/// dense.
class LayerOverrides {
 public:
  /// An empty `encoding` leaves the layer dense. The override also matches any module whose name
  /// ends in `name`.
  void add_name(const std::string& name, const std::optional<Encoding>& encoding);
  /// The regex is anchored at the start of a module's name. Throws InputError if it is invalid.
  void add_pattern(const std::string& expression, const std::optional<Encoding>& encoding);

  /// Returns a layer's overridden encoding, or nothing unless an override quantizes it. A name wins
  /// over regexes. Tools reorder a config's keys when they save it, so if several regexes match,
  /// the encoding that fits the layer's tensors wins.
  [[nodiscard]] std::optional<Encoding> find(const TensorStore& store,
                                             const std::string& module) const;
  /// Whether the overrides quantize a layer. Returns nothing if no override matches it.
  [[nodiscard]] std::optional<bool> quantizes(const std::string& module) const;

 private:
  [[nodiscard]] std::vector<std::optional<Encoding>> matches(const std::string& module) const;

  std::map<std::string, std::optional<Encoding>> names_;
  std::vector<std::pair<Selector, std::optional<Encoding>>> patterns_;
  MatchBudget budget_;
};

}  // namespace burnish
