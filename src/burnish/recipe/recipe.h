#pragma once

// What the user asked for, in a recipe or in flags, checked as far as is possible without a model.

#include <variant>

#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"
#include "algorithms/smoothing.h"
#include "quant/configs/dialect.h"
#include "quant/formats/bitmask.h"
#include "runtimes/runtime_target.h"
#include "training/stage.h"

namespace burnish {

/// How a layer's scales and codes are chosen.
struct Method {
  const Algorithm* algorithm = &rtn_algorithm();
  SweepOptions sweep;
  Observer weights;
  std::array<Observer, kSides.size()> activations;
  TuningOptions tuning;

  bool operator==(const Method&) const = default;

  [[nodiscard]] const Observer& at(Side side) const { return activations[static_cast<int>(side)]; }
};

struct LayerQuantization {
  Encoding encoding;
  Method method;

  bool operator==(const LayerQuantization&) const = default;

  /// Whether it depends on the layer's inputs.
  [[nodiscard]] bool needs_data() const {
    return method.algorithm->needs_data || method.weights.weighs_columns ||
           encoding.has_scale(Side::kInput) || encoding.has_scale(Side::kOutput);
  }
};

struct AttentionTreatment {
  AttentionScheme scheme;
  Observer observer;
  std::string place;
};

/// A modifier that quantizes. Where several take a layer, the last one wins.
struct Quantization {
  struct Group {
    std::string name;  // Of its preset, if it has one.
    std::string place;
    std::vector<Target> targets;
    std::optional<LayerQuantization> treatment;  // None keeps the layers dense.
    bool names_format = false;                   // The recipe gave a `format`, which is then kept.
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
  std::optional<AttentionTreatment> attention;
};

struct Smoothing {
  struct Mapping {
    Target source;
    std::vector<Target> readers;
  };

  std::string place;
  const Smoother* smoother = nullptr;
  SmoothingOptions options;
  std::vector<Mapping> mappings;  // With none, they follow from each block.
  std::vector<Target> ignore;
};

struct Rotating {
  /// SpinQuant's R1 to R4, whose targets follow from the model.
  enum Spin { kResidual, kValues, kQueriesAndKeys, kMlp };

  std::string place;
  std::string name;
  bool fuses_norms = false;
  std::vector<Spin> spins;
  TransformGroup prototype;  // Of the groups that those become.
  TransformConfig transform_config;
};

/// Sparsities that differ between blocks, by their outliers.
struct Owl {
  double multiple = 0;  // Of the mean score, beyond which one is an outlier.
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
  std::optional<Distillation> distillation;  // Its `block_weight` is for all the targets together.
  std::vector<Target> distilled;
};

struct SparseStorage {
  [[nodiscard]] std::string_view format() const {
    return bitmask != nullptr ? bitmask->name : marlin24_format().name;
  }

  std::string place;
  std::vector<Target> targets;  // With none, the layers that gain.
  std::vector<Target> ignore;
  const BitmaskFormat* bitmask = nullptr;  // Null for marlin-24.
};

struct Recipe {
  /// A change to the float model that leaves its function alone. All come before any quantization.
  using Edit = std::variant<Smoothing, Rotating>;
  using Edits = std::vector<Edit>;
  /// What gives a dense model of its own, before `edits` and `quantizations`.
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

  std::string source;  // For messages.
  std::string text;    // As it was given. Empty for flags.
  std::vector<Step> steps;
  Edits edits;
  std::vector<Quantization> quantizations;
  std::vector<SparseStorage> storage;
  RuntimeChoice runtime = RuntimeChoice::kAuto;

  // Flags are not taken literally: they spare heads, routers and towers, and may fit a group size.
  bool from_flags = false;
  bool fits_group_size = false;

  /// Whether use_vllm_formats packed codes that the first release stored one to a byte.
  bool packs_for_vllm = false;
};

}  // namespace burnish
