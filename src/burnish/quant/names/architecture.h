#pragma once

// Recorded facts about how vLLM and transformers load each architecture. `make runtime-facts` has
// both load tiny models, and writes the results to quant/names/architectures.json, which is
// compiled into the library.

#include <array>
#include <map>
#include <optional>

#include "base/json.h"
#include "quant/names/selector.h"

namespace burnish {

/// The runtimes that facts are recorded for. Their rules are in runtimes/.
enum RuntimeId { kVllm, kTransformers };
inline constexpr std::array kRecordedRuntimes = {kVllm, kTransformers};

/// Returns "vLLM" or "transformers".
const char* name_of(RuntimeId runtime);
/// Returns the release of the runtime with which the facts were recorded.
std::string release_of(RuntimeId runtime);

/// What happens when a runtime loads a checkpoint. kMisreads means wrong weights with no error. If
/// several outcomes apply, the one listed last wins, since a runtime that stops with an error never
/// runs wrong weights.
enum class LoadOutcome { kLoads, kUnknown, kMisreads, kRefuses };

/// The kinds of storage that each runtime fails to load. A kind is kDenseStorage,
/// kAnyQuantizedStorage or a result of `storage_kind`.
class LoadFailures {
 public:
  LoadFailures() = default;
  explicit LoadFailures(const Json& facts);

  [[nodiscard]] LoadOutcome outcome(RuntimeId runtime, std::string_view storage) const;

 private:
  std::array<std::map<std::string, LoadOutcome, std::less<>>, kRecordedRuntimes.size()> outcomes_;
};

inline constexpr std::string_view kDenseStorage = "dense";
inline constexpr std::string_view kAnyQuantizedStorage = "quantized";

/// How a checkpoint stores the dense experts of a block.
struct ExpertLayout {
  /// The names of the stacked tensors within the MoE module, with the down projection last. The
  /// list is empty if each expert has its own layers.
  std::vector<std::string> stacks;
  bool transposed = false;  // Whether the stacks are [experts, in, out].

  /// Throws InputError for a value of the wrong kind.
  static ExpertLayout from_json(const Json& layout);
  [[nodiscard]] Json to_json() const;

  auto operator<=>(const ExpertLayout&) const = default;
};

/// The layouts that the runtimes expect for an architecture's routed experts.
struct ExpertFacts {
  /// The names of one expert's layers: gate, up and down, or only up and down.
  std::vector<std::string> projections;
  bool interleaved = false;  // Whether the gate and up rows alternate in a stack.
  bool joined = false;       // Whether vLLM needs the layout of quant/weights/joined_experts.h.
  /// transformers stacks quantized experts only if `text_config` has this model type.
  std::string text_type;
  /// The possible layouts of dense experts, starting with the published one. The failures of each
  /// are looked up by the kind of storage of the model's other layers.
  std::vector<std::pair<ExpertLayout, LoadFailures>> dense_layouts;
};

/// What the runtimes do with one matrix of a checkpoint.
struct LayerFacts {
  /// The kind of module that transformers builds for the matrix. No runtime loads MTP layers as
  /// part of the main model.
  enum Kind { kLinear, kEmbedding, kConv1d, kStacked, kParameter, kMtp };

  Kind kind = kLinear;
  /// The name that transformers matches against `targets` and `ignore`. It may be empty.
  std::string transformers_name;
  /// The names that vLLM matches against the config: the name of its module, which may fuse several
  /// layers, and then the name of this layer within a fused module. The list is empty if vLLM never
  /// looks this layer up in the config.
  std::vector<std::string> vllm_names;
  const LoadFailures* failures = nullptr;
  bool is_exact = true;  // If false, these facts come from the same layer under another prefix.

  /// Returns the first of `vllm_names`. The result is empty if there is none, or if vLLM builds the
  /// module without a name.
  [[nodiscard]] std::string vllm_module() const { return vllm_names.empty() ? "" : vllm_names[0]; }
};

/// The facts that apply to one checkpoint.
class Architecture {
 public:
  /// One class may be published with several sets of tensor names, so the checkpoint's `modules`
  /// select among them. If there are no facts for the class, the facts of its model type are used,
  /// if there are any.
  explicit Architecture(const Json& config, const std::vector<std::string>& modules = {});

  /// The first of the config's `architectures`, by which vLLM chooses a model. It may be empty.
  [[nodiscard]] const std::string& class_name() const { return class_name_; }
  /// Whether the facts for `runtime` were recorded with exactly this architecture.
  [[nodiscard]] bool is_verified(RuntimeId runtime) const { return verified_[runtime]; }
  /// These two say whether vLLM's model registry has the class, and whether vLLM lists it as no
  /// longer supported.
  [[nodiscard]] bool is_in_vllm() const;
  [[nodiscard]] bool was_dropped_by_vllm() const;
  /// Whether transformers builds the layers named `c_...` as Conv1D, which is stored [in, out].
  [[nodiscard]] bool has_conv1d() const;
  /// Whether transformers tells peft that a loaded stack of experts is [experts, in, out].
  [[nodiscard]] bool has_transposed_stacks() const;

  /// The load failures that no single layer accounts for.
  [[nodiscard]] const LoadFailures& failures() const { return failures_; }
  /// Whether transformers can dequantize all linear layers of this kind of storage as it loads
  /// them.
  [[nodiscard]] bool can_dequantize(std::string_view storage) const;
  [[nodiscard]] const ExpertFacts& experts() const { return experts_; }
  /// Looks a layer up by its module name in the checkpoint. Returns nothing if there are no facts.
  [[nodiscard]] std::optional<LayerFacts> layer(const std::string& module) const;
  /// The runtimes' linear layers that have no weight in the checkpoint, such as a tied LM head. A
  /// config must list them in `ignore`. In these names, `#` stands for any index.
  [[nodiscard]] const std::vector<std::string>& weightless_layers() const { return weightless_; }
  /// Returns a full module name from `targets` or `ignore` after vLLM has applied its renaming
  /// rules.
  [[nodiscard]] std::string renamed_by_vllm(std::string name) const;

 private:
  void read_facts(const Json& facts);

  std::string class_name_;
  std::string model_type_;
  int64_t blocks_ = 0;
  std::array<bool, kRecordedRuntimes.size()> verified_{};
  LoadFailures failures_;
  std::vector<std::string> cannot_dequantize_;
  ExpertFacts experts_;
  std::vector<std::string> weightless_;
  std::vector<std::pair<Selector, std::string>> renames_;
  /// The key is the pattern of a layer's name. The names in the facts still have the placeholders
  /// `#` and `@`.
  std::map<std::string, std::pair<LayerFacts, LoadFailures>> layers_;
  /// Maps each key of `layers_`, after `without_prefixes`, to the whole key.
  std::map<std::string, std::string> bare_patterns_;
};

/// Returns the config of a model's language model. For a text-only model, this is the whole config.
Json text_config_of(const Json& config);

}  // namespace burnish
