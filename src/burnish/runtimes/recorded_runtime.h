#pragma once

// What vLLM and transformers have in common: both are judged by the facts that were recorded for
// each architecture, in quant/names/architectures.json.

#include "runtimes/runtime_view.h"

namespace burnish {

/// Returns the name under which the architecture facts list `encoding` with the `quant_method`
/// `method`. It is empty if no runtime was tested with such an encoding.
std::string_view storage_kind(const Encoding& encoding, std::string_view method);

/// A runtime that has recorded facts and a load guard. Below, `dequantizes` means that the runtime
/// dequantizes the weights as it loads them, and so goes by the tensors and not by `targets`.
class RecordedRuntime : public InferenceRuntime {
 public:
  explicit RecordedRuntime(RuntimeId id) : InferenceRuntime(name_of(id)), id(id) {}

  [[nodiscard]] std::string release() const override { return release_of(id); }
  [[nodiscard]] LoadOutcome dense_experts_outcome(const Architecture& architecture,
                                                  const ExpertLayout& layout,
                                                  std::string_view storage) const override;
  bool add_load_guard(Json& config) const override;

  /// Returns whether the runtime loads one quantized layer.
  [[nodiscard]] LoadOutcome layer_outcome(const std::string& module, const LayerFacts& facts,
                                          std::string_view storage, bool dequantizes) const;
  /// Returns the planned layers that the runtime fails on, and the layers that share their inputs.
  /// Returns nothing if it would fail with those layers dense too, or if they include experts.
  [[nodiscard]] std::optional<LayerNames> failing_layers(const PlannedLayers& planned,
                                                         bool dequantizes) const;

  const RuntimeId id;
};

/// Collects a runtime's limits for one checkpoint. Anything that the facts do not cover is a limit
/// too, with an unknown outcome. Each runtime overrides the steps in which its loader differs.
class ArchitectureJudge {
 public:
  virtual ~ArchitectureJudge() = default;

 protected:
  ArchitectureJudge(const RuntimeView& view, const RecordedRuntime& runtime, bool dequantizes)
      : view_(view), runtime_(runtime), dequantizes_(dequantizes) {}

  /// Runs all the steps below.
  void judge_architecture();

  /// Returns whether the runtime may load the model at all.
  virtual bool judge_dense_model();
  /// Whether the facts cover the checkpoint's `quant_method`.
  [[nodiscard]] virtual bool is_tested_method() const { return view_.is_compressed_tensors(); }
  virtual void judge_dense_layer(const std::string& /*module*/, const LayerFacts& /*facts*/) {}
  /// Reports the `outcome` that was recorded for a whole model with the storage of `module`.
  virtual void judge_storage(LoadOutcome outcome, const std::string& module,
                             const std::string& scheme);
  /// The facts about quantized experts hold only for the layout that Burnish writes.
  virtual void judge_quantized_layout(const std::string& experts) = 0;
  virtual void judge_dense_experts();
  /// Compares `targets` and `ignore`, as the runtime reads them, with the `layers_with_facts`.
  virtual void judge_lists() = 0;

  /// Adds a limit with the message "<runtime> <outcome> <what>: <reason>.", unless `outcome` is
  /// kLoads.
  void add(LoadOutcome outcome, std::string_view topic, const std::string& subject,
           const std::string& what, const std::string& reason, bool convertible = false);
  /// Adds an unknown outcome, unless the whole architecture is already reported as unknown.
  void add_unknown(std::string_view topic, const std::string& subject, const std::string& reason);
  /// Adds the outcome of looking up `module`, which the runtime calls `name`, in the lists.
  void add_list_outcome(LoadOutcome outcome, const std::string& module, const std::string& name);

  [[nodiscard]] std::vector<std::pair<const LinearLayer*, LayerFacts>> layers_with_facts() const;
  /// Names the architecture in a message.
  [[nodiscard]] std::string model() const;

  const RuntimeView& view_;
  const Architecture& architecture_ = view_.source.architecture;
  const RecordedRuntime& runtime_;
  bool dequantizes_;
  std::vector<Limit> limits_;

 private:
  void judge_layers();
  void judge_layer(const std::string& module, const Encoding& encoding,
                   const std::optional<LayerFacts>& facts);
};

}  // namespace burnish
