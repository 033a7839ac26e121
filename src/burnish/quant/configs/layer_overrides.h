#pragma once

#include <map>

#include "quant/formats/format.h"
#include "quant/names/selector.h"

namespace burnish {

/// A module's name without the prefixes in which checkpoints, configs and runtimes differ:
/// "model.language_model.layers.0" and "language_model.model.layers.0" give "layers.0".
std::string without_model_prefixes(std::string_view module);

/// The layers to which a config gives an encoding of their own, or which it leaves dense.
class LayerOverrides {
 public:
  /// No encoding means that the layer is dense. A name also takes any module that ends in it.
  void add_name(const std::string& name, const std::optional<Encoding>& encoding);
  /// The expression is anchored at the start of a module's name. Throws InputError if it is bad.
  void add_pattern(const std::string& expression, const std::optional<Encoding>& encoding);

  /// Nothing unless an override quantizes the layer. A name wins over patterns. Tools reorder a
  /// config's keys as they save it, so among several patterns the layer's tensors decide.
  [[nodiscard]] std::optional<Encoding> find(const TensorStore& store,
                                             const std::string& module) const;
  /// Whether the overrides quantize a layer. Nothing if none of them takes it.
  [[nodiscard]] std::optional<bool> quantizes(const std::string& module) const;

 private:
  [[nodiscard]] std::vector<std::optional<Encoding>> matches(const std::string& module) const;

  std::map<std::string, std::optional<Encoding>> names_;
  std::vector<std::pair<Selector, std::optional<Encoding>>> patterns_;
  MatchBudget budget_;
};

}  // namespace burnish
