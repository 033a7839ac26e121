#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// A smoothing modifier, resolved against a model.
struct SmoothingEdit {
  std::string place;
  const Smoother* smoother;
  SmoothingOptions options;
  std::vector<std::vector<Fold>> folds;  // Indexed by block, a vision tower's blocks included.
};

/// A rotation modifier, resolved against a model.
struct RotationEdit {
  std::string place;
  std::string name;
  bool fuses_norms;
  ModelTransforms transforms;
  int64_t bytes = 0;  // The memory that the rotation matrices take.
};

/// The output of a quantization step, with the edits that come before quantizing. An edit is a
/// smoothing or a rotation: it changes the weights, but not the function of the float model.
struct QuantizationPlan : Plan {
  using Edit = std::variant<SmoothingEdit, RotationEdit>;

  [[nodiscard]] std::vector<const RotationEdit*> rotations() const;
  /// The transforms that the rotations apply at one location of a module, in order.
  [[nodiscard]] std::vector<Transform> transforms_at(const std::string& module,
                                                     Location location) const;
  /// Returns null if no edit smooths.
  [[nodiscard]] const SmoothingEdit* last_smoothing() const;
  /// Whether the method or the algorithm of any set has the given trait.
  [[nodiscard]] bool any_method(const std::function<bool(const Method&)>& trait) const;
  [[nodiscard]] bool any_algorithm(const std::function<bool(const Algorithm&)>& trait) const;
  /// Whether the edits or the quantization need calibration data.
  [[nodiscard]] bool calibrates() const;
  /// Whether whole blocks must be loaded. Otherwise every layer is streamed.
  [[nodiscard]] bool runs_blocks() const { return !edits.empty() || calibrates(); }

  std::vector<Edit> edits;
  std::optional<Slice> final_gain;  // The final norm's weight, if an edit changes it.
  std::optional<Observer> attention_observer;
  bool calibrates_tower = false;
  std::string recipe;  // The equivalent YAML, if the recipe came from flags.
  std::vector<SelectorMatch> selectors;
};

/// Resolves the edits and quantizations of a recipe against a source, from its headers. The source
/// must have a family if the recipe needs one. Throws InputError if the recipe does not suit the
/// source. Each choice that is made for the user goes to `log`.
QuantizationPlan plan_quantization(Recipe recipe, const Source& source, Log& log);

}  // namespace burnish
