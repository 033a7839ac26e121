#pragma once

#include "burnish/compress.h"
#include "model/layer_index.h"
#include "recipe/recipe.h"
#include "runtimes/expert_layout.h"

namespace burnish {

/// What becomes of each tensor of a source, into which it points. It drives both the work and the
/// saved config, so the two cannot disagree.
struct Plan {
  struct Layer {
    std::string name;
    Slice source;
    QuantizedLayer target;
    bool pruned = false;  // By an earlier step of the job.
  };
  /// Quantized layers that a runtime fuses.
  struct Set {
    std::vector<Layer> layers;
    std::optional<Method> method;  // None keeps the source's own codes.
    bool streamed = true;          // Otherwise it is quantized with its block in memory.

    [[nodiscard]] const Encoding& encoding() const { return layers[0].target.encoding; }
    [[nodiscard]] bool needs_data() const {
      return method && LayerQuantization{encoding(), *method}.needs_data();
    }
    /// Whether its scales may be negative. Kernels that multiply in integers or FP8 fold them into
    /// tables which assume otherwise.
    [[nodiscard]] bool takes_signs() const { return !encoding().inputs; }
  };
  /// A matrix that is written dense, `offset` bytes into a tensor.
  struct Decoded {
    Slice source;
    std::string name;
    int64_t offset = 0;
  };
  struct Copied {
    TensorInfo source;
    std::string name;
    std::vector<int32_t> rows;  // Of its first axis, unless it is copied whole.
  };

  struct Smooth {
    std::string place;
    const Smoother* smoother;
    SmoothingOptions options;
    std::vector<std::vector<Fold>> folds;  // For each block, those of a tower too.
  };
  struct Rotate {
    std::string place;
    std::string name;
    bool fuses_norms;
    ModelTransforms transforms;
    int64_t bytes = 0;  // Of its matrices.
  };
  using Edit = std::variant<Smooth, Rotate>;
  /// One that a runtime applies, stored as `factor` times the turn of the identity.
  struct Matrix {
    TensorInfo tensor;
    Transform transform;
    float factor;
  };

  struct PrunedLayer {
    std::string name;
    Slice source;
    std::string tensor;       // That is written.
    bool transposed = false;  // There.
    Sparsity sparsity;
  };
  struct Prune {
    const Pruner* pruner;
    PruningOptions options;
    std::optional<Owl> owl;
    std::vector<PrunedLayer> layers;

    [[nodiscard]] bool calibrates() const { return pruner->needs != Pruner::kNothing; }
    [[nodiscard]] bool solves() const { return pruner->needs >= Pruner::kHessian; }
    [[nodiscard]] bool uses_reference() const { return pruner->needs == Pruner::kErrorCorrelation; }
  };
  /// One of the source's tensors, in a bitmask format.
  struct Sparse {
    SparseTensor tensor;
    std::vector<int64_t> starts;  // Of each row among the stored values, and their end.
  };

  /// The edits that are rotations, in order.
  [[nodiscard]] std::vector<const Rotate*> rotations() const;
  /// All their turns at one place.
  [[nodiscard]] std::vector<Transform> transforms_at(const std::string& module,
                                                     Location location) const;
  [[nodiscard]] bool smooths() const;
  /// Whether some layers are chosen by an algorithm with that trait.
  [[nodiscard]] bool has(const std::function<bool(const Algorithm&)>& trait) const;
  [[nodiscard]] bool solves() const { return has(&Algorithm::needs_data); }
  /// Whether that algorithm, for some, takes the whole block.
  [[nodiscard]] bool is_blockwise() const { return has(&Algorithm::is_blockwise); }
  /// The most inputs of a layer that needs a Hessian.
  [[nodiscard]] int64_t widest_solved() const;
  /// Whether its edits or its quantization need data.
  [[nodiscard]] bool calibrates() const;
  /// The same with its pruning.
  [[nodiscard]] bool uses_calibration() const {
    return calibrates() || expert_pruning || (pruning && pruning->calibrates());
  }
  /// Whether blocks have to be loaded as such.
  [[nodiscard]] bool runs_blocks() const { return !edits.empty() || calibrates(); }
  [[nodiscard]] int64_t quantized_weights() const;
  /// All that is written, as drivers and readers see it.
  [[nodiscard]] std::vector<TensorInfo> output() const;

  /// Whether it calibrates or prunes a tower's blocks, like those of the language model.
  bool walks_tower = false;
  std::vector<Set> sets;
  std::vector<Decoded> decoded;
  std::vector<Copied> copied;

  /// A plan with one of these neither edits nor quantizes. Its driver writes the `rewritten`
  /// tensors.
  std::optional<Prune> pruning;
  std::optional<TrainingStage> training;
  std::vector<TensorInfo> rewritten;
  /// A plan with this only copies, once its experts have been measured.
  std::optional<ExpertPruning> expert_pruning;
  Json report;

  /// The tensors of single experts that a driver writes, and where each belongs in its stack.
  std::map<std::string, Slice> stacked;
  /// Dense experts that get another layout. `restacked` lists those of its tensors that no driver
  /// writes, in groups that each fill one expert's part of a stack.
  std::shared_ptr<const ExpertMoves> moves;
  std::vector<std::vector<std::string>> restacked;
  ExpertLayouts dense_experts;
  bool joins_experts = false;  // The files have the layout of quant/weights/joined_experts.h.
  RuntimeChoice runtime = RuntimeChoice::kAuto;

  std::vector<Sparse> sparse;
  std::vector<std::string> sparse_modules;  // Those, or the ones in marlin-24.
  double global_sparsity = 0;

  /// With any of these, each block's dense tensors are written from the edited block.
  std::vector<Edit> edits;
  TransformConfig transform_config;
  std::vector<Matrix> matrices;
  std::optional<Slice> final_gain;  // If an edit changes the final norm.
  bool untied = false;              // The head gets a weight of its own.

  std::optional<AttentionScheme> attention;
  std::optional<Observer> attention_observer;  // None keeps the source's own scales.

  std::vector<TensorInfo> dense_output;
  std::vector<TensorInfo> quantized_output;
  std::vector<TensorInfo> other_output;  // Attention's scales, matrices, and sparse tensors.
  std::vector<std::string> dense_modules;
  Json config;
  std::string recipe;  // For flags, a stage that says the same.
  std::vector<SelectorMatch> selectors;
};

/// The scales that a plan measures for one operand of a block's attention.
std::vector<TensorInfo> attention_layout(const Model& model, const BlockSpec& block,
                                         const Plan& plan, HeadKind kind);

/// Throws InputError for a source that cannot be worked on, and notes one that is decoded.
void check_source(const Source& source, Log& log);

/// Throws InputError, for what needs them, unless every block has gradients.
void require_gradients(const DecoderSpec& spec, const std::string& what);

/// Given what a plan quantizes and edits, settles all the other tensors and the config, in
/// `dialect` or in none. Throws InputError if that cannot say all this.
void complete_plan(Plan& plan, const Source& source, const LayerIndex& layer_index,
                   const Dialect* dialect, Log& log);

}  // namespace burnish
