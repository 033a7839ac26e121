#pragma once

#include "burnish/compress.h"
#include "model/layer_index.h"
#include "recipe/recipe.h"
#include "runtimes/expert_layout.h"

namespace burnish {

/// The layout of one output checkpoint: its tensors, its config, and where in the source each
/// tensor comes from. The writer and the config both follow the plan, so they cannot disagree.
/// A plan points into its source, which must outlive it.
struct Plan {
  struct Layer {
    std::string name;
    Slice source;
    QuantizedLayer target;
    bool pruned = false;  // An earlier step of the job has pruned the layer.
  };
  /// Layers that share an input and are quantized together, such as q, k and v.
  struct Set {
    std::vector<Layer> layers;
    std::optional<Method> method;  // If unset, the source's codes and scales are kept.
    bool streamed = true;          // If false, the set is quantized with its block in memory.

    [[nodiscard]] const Encoding& encoding() const { return layers[0].target.encoding; }
    [[nodiscard]] bool needs_data() const {
      return method && LayerQuantization{encoding(), *method}.needs_data();
    }
    /// Kernels that multiply in integers or FP8 assume that scales are positive.
    [[nodiscard]] bool allows_negative_scales() const { return !encoding().inputs; }
  };
  /// A matrix that is written dense, `offset` bytes into the output tensor `name`.
  struct Decoded {
    Slice source;
    std::string name;
    int64_t offset = 0;
  };
  struct Copied {
    TensorInfo source;
    std::string name;
    std::vector<int32_t> rows;  // The indices to keep along the first axis. Empty keeps all.
  };
  /// A rotation that the runtime applies, stored as `factor` times the transformed identity matrix.
  struct Matrix {
    TensorInfo tensor;
    Transform transform;
    float factor;
  };
  /// A source tensor that is stored in a bitmask format.
  struct Sparse {
    SparseTensor tensor;
    /// Each row's offset among the stored values, and then their count.
    std::vector<int64_t> starts;
  };
  /// How the experts of a mixture-of-experts model are stored.
  struct Experts {
    /// For each tensor of a single expert that a step writes, its place in a stacked tensor.
    std::map<std::string, Slice> stacked;
    /// The dense experts whose layout differs from the source's.
    std::shared_ptr<const ExpertMoves> moves;
    /// The moved tensors that no step writes. Each group fills one expert's part of a stack.
    std::vector<std::vector<std::string>> restacked;
    ExpertLayouts dense_layouts;
    bool quantized = false;  // Some experts of the main model are quantized.
    bool joined = false;     // The files have the layout of quant/weights/joined_experts.h.
  };

  [[nodiscard]] int64_t quantized_weights() const;
  /// Every tensor of the output, before any experts are joined.
  [[nodiscard]] std::vector<TensorInfo> output() const;

  std::vector<Set> sets;
  std::vector<Decoded> decoded;
  std::vector<Copied> copied;
  std::vector<Matrix> matrices;
  std::vector<Sparse> sparse;
  Experts experts;

  const Container* container = &safetensors();
  RuntimeChoice runtime;
  bool untied = false;  // The head gets a weight of its own.
  std::optional<AttentionScheme> attention;
  TransformConfig transform_config;

  // `complete_plan` derives these members.
  std::vector<TensorInfo> dense_output;
  std::vector<TensorInfo> quantized_output;
  std::vector<TensorInfo> other_output;  // Attention scales, rotation matrices and sparse tensors.
  std::vector<std::string> dense_modules;
  Json config;
};

/// The tensors, besides quantized layers, that a step computes and does not copy from its source.
struct ComputedTensors {
  std::vector<TensorInfo> dense;
  int64_t edited_blocks = 0;      // The number of blocks whose dense tensors are all computed.
  bool attention_scales = false;  // If false, any such scales are the source's.
};

/// The stages of the language model that follow attention over a KV cache.
std::vector<StageSpec> attention_stages(const DecoderSpec& spec);
/// The scale tensors for the queries, keys or values of the attention that `stage` follows.
std::vector<TensorInfo> attention_layout(const Model& model, const StageSpec& stage,
                                         const Plan& plan, HeadKind kind);

/// Throws InputError for a source that cannot be compressed, and notes if it is already quantized.
void check_source(const Source& source, Log& log);

/// Throws InputError unless every block has a backward pass. `what` names the method that needs it.
void require_gradients(const DecoderSpec& spec, const std::string& what);

/// Given the plan's `sets` and the `computed` tensors, decides what becomes of all other tensors,
/// and writes the config in `dialect`, which is null for a dense output. Throws InputError if the
/// dialect cannot describe the output.
void complete_plan(Plan& plan, const Source& source, const LayerIndex& layer_index,
                   const Dialect* dialect, Log& log, const ComputedTensors& computed = {});

}  // namespace burnish
