#pragma once

// What the user asked for, in a recipe or in flags, checked as far as is possible without a model.

#include <variant>

#include "algorithms/algorithm.h"
#include "algorithms/auto_round.h"
#include "algorithms/pruner.h"
#include "algorithms/smoothing.h"
#include "quant/configs/dialect.h"
#include "quant/formats/bitmask.h"
#include "runtimes/inference_runtime.h"
#include "training/stage.h"

namespace burnish {

/// How a layer's scales and codes are chosen.
struct Method {
  const Algorithm* algorithm = &kRtnAlgorithm;
  SweepOptions sweep;
  Observer weights;
  std::array<Observer, kSides.size()> activations;
  /// If set, an AutoRound pass tunes the rounding of whole blocks, and `algorithm` is RTN.
  std::optional<AutoRoundOptions> auto_round;

  bool operator==(const Method&) const = default;

  [[nodiscard]] std::string_view name() const { return auto_round ? "autoround" : algorithm->name; }
  /// Whether the weights are chosen to reproduce the dense outputs on calibration data.
  [[nodiscard]] bool fits_outputs() const { return algorithm->needs_data || auto_round; }
  [[nodiscard]] const Observer& at(Side side) const { return activations[static_cast<int>(side)]; }
};

struct LayerQuantization {
  Encoding encoding;
  Method method;

  bool operator==(const LayerQuantization&) const = default;

  /// Whether the result depends on the layer's inputs.
  [[nodiscard]] bool needs_data() const {
    return method.fits_outputs() || method.weights.weighs_columns ||
           encoding.has_scale(Side::kInput) || encoding.has_scale(Side::kOutput);
  }
};

struct AttentionQuantization {
  AttentionScheme scheme;
  Observer observer;
  std::string place;
};

/// A modifier that quantizes. If several match a layer, the last one wins.
struct Quantization {
  struct Group {
    std::string name;  // The name of the preset or of the config group.
    std::string place;
    std::vector<Target> targets;
    std::optional<LayerQuantization> settings;  // If unset, the layers stay dense.
    bool names_format = false;                  // The recipe gave a `format`, which is then kept.
  };
  /// GPTQ with no scheme of its own, for the layers that earlier modifiers have given one.
  struct Sweep {
    double damping = 0;
    std::optional<bool> active_first;
    std::vector<Target> targets;  // These may name whole blocks.
  };

  std::string place;
  std::vector<Group> groups;
  std::vector<Target> ignore;
  std::optional<Sweep> sweep;
  std::optional<AttentionQuantization> attention;
};

struct Smoothing {
  struct Mapping {
    Target source;
    std::vector<Target> readers;
  };

  std::string place;
  const Smoother* smoother = nullptr;
  SmoothingOptions options;
  std::vector<Mapping> mappings;  // If it is empty, the mappings follow from each block.
  std::vector<Target> ignore;
};

struct Rotating {
  /// SpinQuant's R1 to R4, whose targets follow from the model.
  enum Spin { kResidual, kValues, kQueriesAndKeys, kMlp };

  std::string place;
  std::string name;
  bool fuses_norms = false;
  std::vector<Spin> spins;
  TransformGroup prototype;  // The settings that the `spins` share.
  TransformConfig transform_config;
};

/// The settings of OWL, which gives each block a sparsity that depends on its outliers.
struct Owl {
  double multiple = 0;  // A score above this multiple of the mean is an outlier.
  double reach = 0;     // Half the gap between the greatest sparsity and the least.
};

struct Pruning {
  std::string place;
  const Pruner* pruner = nullptr;
  std::vector<Target> targets;
  std::vector<Target> ignore;
  Json shares;  // A number, a list, or a map from selectors.
  Structure structure;
  std::optional<Owl> owl;
  PruningOptions options;
  bool from_flags = false;
  bool is_default_pruner = false;  // --sparsity was given without --prune.
};

/// REAP: drops whole experts.
struct ExpertPruning {
  std::string place;
  double share = 0;
  std::vector<Selector> ignore;
  std::string report;  // The name of a file in the output, or empty.
};

struct Training {
  struct Masked {
    Masking masking;
    std::vector<Target> targets;
    std::vector<Target> ignore;
  };

  std::string place;
  std::vector<Masked> maskings;
  std::optional<Distillation> distillation;  // Its `block_weight` covers all targets.
  std::vector<Target> distilled;
};

struct SparseStorage {
  [[nodiscard]] std::string_view format() const {
    return bitmask != nullptr ? bitmask->name : kMarlin24Format.name;
  }

  std::string place;
  std::vector<Target> targets;  // If it is empty, the layers that get smaller are stored.
  std::vector<Target> ignore;
  const BitmaskFormat* bitmask = nullptr;  // It is null for marlin-24.
};

/// What --fit asks for: a size limit, and the schemes to choose from.
struct FitRequest {
  std::vector<std::string> schemes;  // Preset names.
  int64_t bytes = 0;                 // The limit on the safetensors files, or 0 if `bits` is set.
  double bits = 0;                   // The limit on bits per quantized weight, scales included.
};

struct Recipe {
  /// A change to the float model's weights that keeps its function. Edits come before quantization.
  using Edit = std::variant<Smoothing, Rotating>;
  using Edits = std::vector<Edit>;
  /// A step that writes a dense model of its own, before `edits` and `quantizations`.
  using Step = std::variant<Edits, Pruning, ExpertPruning, Training>;

  /// Appends pruning or training, after the edits so far.
  void add_step(Step step, Log& log);

  /// Throws InputError if a rotation would fill in what a step has pruned.
  void require_lasting_zeros() const;

  [[nodiscard]] bool is_empty() const {
    return steps.empty() && edits.empty() && quantizations.empty() && storage.empty();
  }
  /// Whether the job may have to run the model.
  [[nodiscard]] bool needs_family() const;
  [[nodiscard]] bool trains() const;

  std::string source;  // The recipe's name in messages.
  std::string text;    // The recipe as it was given, or empty for flags.
  std::vector<Step> steps;
  Edits edits;
  std::vector<Quantization> quantizations;
  std::vector<SparseStorage> storage;
  /// If set, `quantizations` is a placeholder until the job has chosen a scheme for each layer.
  std::optional<FitRequest> fit;
  RuntimeChoice runtime;
  bool quantizes_mtp = false;
  bool keeps_quantized = false;

  // Unlike a recipe, flags leave heads, routers and towers dense, and may adapt the group size.
  bool from_flags = false;
  bool fits_group_size = false;

  /// Whether use_vllm_formats packed codes that the first release stored one to a byte.
  bool packs_for_vllm = false;
};

}  // namespace burnish
