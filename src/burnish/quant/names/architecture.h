#pragma once

// What vLLM and transformers do with each architecture. `make runtime-facts` finds it out by having
// them load tiny models, and writes quant/names/architectures.json, which the core embeds.

#include <array>
#include <map>
#include <optional>

#include "base/json.h"
#include "quant/names/selector.h"

namespace burnish {

/// The runtimes that load a compressed-tensors checkpoint.
enum RuntimeId { kVllm, kTransformers };
inline constexpr std::array kRuntimes = {kVllm, kTransformers};

/// "vLLM" or "transformers".
const char* name_of(RuntimeId runtime);
/// The release that the facts were derived from.
std::string release_of(RuntimeId runtime);

/// What a runtime does with a checkpoint. Where several of these apply, the last one decides: a
/// runtime that stops with an error runs no wrong weights.
enum class LoadOutcome { kLoads, kUnknown, kMisreads, kRefuses };

/// The kinds of storage that each runtime fails to load. A kind is one of the two below, or a name
/// that `storage_kind` gives.
class LoadFailures {
 public:
  LoadFailures() = default;
  explicit LoadFailures(const Json& facts);

  [[nodiscard]] LoadOutcome outcome(RuntimeId runtime, std::string_view storage) const;

 private:
  std::array<std::map<std::string, LoadOutcome, std::less<>>, kRuntimes.size()> outcomes_;
};

inline constexpr std::string_view kDenseStorage = "dense";
inline constexpr std::string_view kAnyQuantizedStorage = "quantized";

/// How a checkpoint stores the dense experts of a block.
struct ExpertLayout {
  /// The tensors that stack them, by their names within the MoE module, with the down projection
  /// last. It is empty if each expert has layers of its own.
  std::vector<std::string> stacks;
  bool transposed = false;  // A stack is [experts, in, out].

  /// Throws InputError for a value of the wrong kind.
  static ExpertLayout from_json(const Json& layout);
  [[nodiscard]] Json to_json() const;

  auto operator<=>(const ExpertLayout&) const = default;
};

/// What the runtimes want of an architecture's routed experts.
struct ExpertFacts {
  /// The names of one expert's layers: gate, up and down, or only up and down.
  std::vector<std::string> projections;
  bool interleaved = false;  // In a stack, the rows of gate and up alternate.
  bool joined = false;       // vLLM wants the layout of quant/weights/joined_experts.h.
  /// transformers stacks quantized experts only if `text_config` has this model type.
  std::string text_type;
  /// The published layout comes first. Here the kind of storage is that of the model's other
  /// layers.
  std::vector<std::pair<ExpertLayout, LoadFailures>> dense_layouts;
};

/// What the runtimes do with one matrix of a checkpoint.
struct LayerFacts {
  /// What transformers makes of it. No runtime's main model has an MTP layer.
  enum Kind { kLinear, kEmbedding, kConv1d, kStacked, kParameter, kMtp };

  Kind kind = kLinear;
  /// The name that transformers matches against `targets` and `ignore`. It may be empty.
  std::string transformers_name;
  /// The same for vLLM: the name of its module, which may fuse several layers, and then the name of
  /// this layer within a fused module. It is empty if vLLM never asks the config about this layer.
  std::vector<std::string> vllm_names;
  const LoadFailures* failures = nullptr;
  bool is_exact = true;  // Otherwise these are the facts of the same layer under another prefix.

  /// The first of `vllm_names`. It is empty too where vLLM builds the module without a name.
  [[nodiscard]] std::string vllm_module() const { return vllm_names.empty() ? "" : vllm_names[0]; }
};

/// The facts that apply to one checkpoint.
class Architecture {
 public:
  /// One class may be published with several sets of names, so the checkpoint's `modules` choose
  /// among them. With no facts for its class, a checkpoint gets those of its model type, if any.
  explicit Architecture(const Json& config, const std::vector<std::string>& modules = {});

  /// The first of the config's `architectures`, by which vLLM chooses a model. It may be empty.
  [[nodiscard]] const std::string& class_name() const { return class_name_; }
  /// Whether that runtime was asked about this very architecture.
  [[nodiscard]] bool is_verified(RuntimeId runtime) const { return verified_[runtime]; }
  /// Whether vLLM's registry has the class, and whether it says that it has dropped it.
  [[nodiscard]] bool is_in_vllm() const;
  [[nodiscard]] bool was_dropped_by_vllm() const;
  /// Whether transformers builds the layers named `c_...` as Conv1D, which is stored [in, out].
  [[nodiscard]] bool has_conv1d() const;
  /// Whether transformers tells peft that a loaded stack of experts is [experts, in, out].
  [[nodiscard]] bool has_transposed_stacks() const;

  /// The failures that no single layer accounts for.
  [[nodiscard]] const LoadFailures& failures() const;
  /// Whether transformers can decode all linear layers of that kind of storage as it loads them.
  [[nodiscard]] bool can_dequantize(std::string_view storage) const;
  [[nodiscard]] const ExpertFacts& experts() const;
  /// By the module's name in the checkpoint. Nothing if the facts lack it.
  [[nodiscard]] std::optional<LayerFacts> layer(const std::string& module) const;
  /// The runtimes' linear layers that have no matrix in a checkpoint, such as a tied head. A config
  /// has to ignore them. In these names, `#` stands for any index.
  [[nodiscard]] const std::vector<std::string>& weightless_layers() const;
  /// What vLLM turns a full name in `targets` or `ignore` into.
  [[nodiscard]] std::string renamed_by_vllm(std::string name) const;

 private:
  struct Facts;

  std::shared_ptr<const Facts> facts_;
  std::string class_name_;
  std::string model_type_;
  int64_t blocks_ = 0;
  std::array<bool, kRuntimes.size()> verified_{};
};

/// The config of a model's language model, which is the whole config unless it has towers.
Json text_config_of(const Json& config);

}  // namespace burnish
