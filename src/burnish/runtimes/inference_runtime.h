#pragma once

#include "base/text.h"
#include "burnish/check.h"
#include "model/layer_index.h"

namespace burnish {

struct RuntimeView;

/// Something in a checkpoint that a runtime refuses, misreads or runs badly, or that has not been
/// tested. docs/runtimes.md has the evidence.
struct Limit {
  // The topics that other code acts on.
  static constexpr std::string_view kShard = "shard";  // A rank's shard does not fit a kernel.
  static constexpr std::string_view kFused = "fused";
  static constexpr std::string_view kGuard = "guard";
  static constexpr std::string_view kLists = "lists";
  static constexpr std::string_view kPadded = "padded";
  static constexpr std::string_view kScattered = "scattered";
  static constexpr std::string_view kShorthand = "shorthand";
  static constexpr std::string_view kSource = "source";  // The dense model fails too.
  static constexpr std::string_view kSparse = "sparsity";
  static constexpr std::string_view kUnpacked = "unpacked";
  static constexpr std::string_view kUsage = "usage";  // What a user must do to run the model.

  /// kLoads if the runtime is only slow, or its results differ a little.
  LoadOutcome outcome = LoadOutcome::kLoads;
  std::string_view topic;  // Shared by all layers that have the same problem.
  std::string subject;
  std::string message;
  /// Whether converting the same weights to compressed-tensors removes the limit.
  bool convertible = false;
};

/// Returns the first limit with the worst outcome, or an empty limit if the checkpoint loads.
Limit worst_of(const std::vector<Limit>& limits);

/// Module names as the checkpoint has them.
using LayerNames = std::set<std::string>;

/// The layers that a job is going to quantize.
struct PlannedLayers {
  /// Returns the number of weights in those planned layers that are among `names`.
  [[nodiscard]] double weights_in(const LayerNames& names) const;

  const Source& source;
  const LayerIndex& layer_index;
  std::string_view method;  // The output's `quant_method`.
  double weights = 0;       // The number of weights in all of `sets`.
  bool quantizes_attention = false;
  bool quantizes_experts = false;  // It is known only once the experts have been laid out.
  std::vector<std::vector<QuantizedLayer>> sets;  // The layers of a set are quantized together.
};

/// A program that loads and runs Burnish's outputs, such as vLLM. Planning and `burnish check` get
/// all of its rules from this object. The defaults describe a runtime with no special needs.
class InferenceRuntime {
 public:
  /// How much a runtime counts in a job that has no `--runtime`. The first runtime that may be
  /// required is required, and the rest are only wanted.
  enum Priority { kIgnored, kWanted, kMayBeRequired };
  using FindingKind = std::pair<std::string_view, Severity>;

  explicit InferenceRuntime(const char* name) : name(name) {}
  virtual ~InferenceRuntime() = default;

  /// Returns the release of the runtime that the rules hold for.
  [[nodiscard]] virtual std::string release() const = 0;
  /// Returns the runtime's limits for a stored or planned checkpoint, on any hardware.
  [[nodiscard]] virtual std::vector<Limit> limits(const RuntimeView& view) const = 0;
  /// Returns the code and severity under which `burnish check` reports a limit. `required` is true
  /// if the user asked about this runtime.
  [[nodiscard]] virtual FindingKind finding_for(const Limit& limit, bool required) const = 0;

  /// By default, a job writes for the runtime only if `--runtime` names it.
  [[nodiscard]] virtual Priority priority(const Architecture& /*model*/) const { return kIgnored; }
  /// Whether the runtime fuses the layers that share an input, which then need one scheme.
  [[nodiscard]] virtual bool fuses_layers() const { return false; }
  /// Returns the planned layers that must stay dense for the runtime to load the output. The result
  /// is empty if leaving layers dense would not be enough.
  [[nodiscard]] virtual LayerNames must_stay_dense(const PlannedLayers&) const { return {}; }
  /// Whether quantized experts need the layout of quant/weights/joined_experts.h.
  [[nodiscard]] virtual bool joins_experts(const Architecture& /*model*/) const { return false; }
  /// Returns whether the runtime loads dense experts in a layout. `storage` describes the other
  /// layers, as `storage_beside_experts` does.
  [[nodiscard]] virtual LoadOutcome dense_experts_outcome(const Architecture& /*model*/,
                                                          const ExpertLayout& /*layout*/,
                                                          std::string_view /*storage*/) const {
    return LoadOutcome::kUnknown;
  }
  /// Adds to the config of a compressed-tensors output whatever the runtime needs to load it.
  virtual void adapt_config(const PlannedLayers& /*planned*/, Json& /*config*/) const {}
  /// Adds an entry to a compressed-tensors config that makes the runtime stop with an error.
  /// Returns false if there is no such entry.
  virtual bool add_load_guard(Json& /*config*/) const { return false; }

  /// Returns the start of a message, such as "vLLM refuses" or "It is unknown whether vLLM loads".
  [[nodiscard]] std::string what_it_does(LoadOutcome outcome) const;
  /// Summarizes the runtime's limits for a report.
  [[nodiscard]] RuntimeSupport support(const std::vector<Limit>& limits) const;

  const std::string name;                    // The name in messages.
  const std::string key = lower_case(name);  // The value of `--runtime`.
};

using InferenceRuntimes = std::vector<const InferenceRuntime*>;

/// Lists the runtimes in their order of preference, which is also their order in reports.
InferenceRuntimes all_runtimes();

/// The value of `--runtime`.
struct RuntimeChoice {
  static const RuntimeChoice kNone;

  /// Returns the runtimes that the choice leaves open. By default, it leaves all of them open.
  [[nodiscard]] InferenceRuntimes candidates() const;
  /// Returns the runtimes to write a model for. The first is required: the job is refused unless
  /// that runtime would load the output. The output suits the others too, where that costs little.
  [[nodiscard]] InferenceRuntimes targets(const Architecture& architecture) const;

  bool is_default = true;
  const InferenceRuntime* named = nullptr;
};
inline constexpr RuntimeChoice RuntimeChoice::kNone{.is_default = false};

/// Returns the values that `--runtime` accepts.
std::vector<std::string> runtime_names();
/// Empty text gives the default. Throws InputError for other text that is not in `runtime_names()`.
RuntimeChoice parse_runtime(const std::string& text);

/// Returns each runtime's status for a checkpoint.
std::vector<RuntimeSupport> runtime_support(const RuntimeView& view);
std::vector<RuntimeSupport> runtime_support(const Source& source);
/// Returns the `runtimes` list of reports and `--json`.
Json json_of(const std::vector<RuntimeSupport>& runtimes);

}  // namespace burnish
