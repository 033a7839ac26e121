#pragma once

#include <algorithm>
#include <array>

#include "base/error.h"
#include "model/layers/hyper_connection.h"
#include "model/layers/sublayer_kind.h"

namespace burnish {

/// How a sublayer f is connected to the residual stream x. Every part is optional in
/// x = scale * post_norm(x + output_norm(multiplier * tanh(gate) * f(pre_norm(x)))).
struct Residual {
  std::optional<NormSpec> pre_norm;
  std::optional<NormSpec> output_norm;
  std::optional<NormSpec> post_norm;
  std::string gate;  // The name of a tensor with one value.
  /// If true, f reads the same x as the sublayer before it, as in GPT-J. Without a `pre_norm` of
  /// its own, it reads the output of that sublayer's norm.
  bool parallel = false;
  float multiplier = 1;
  std::string scale;  // The name of a tensor with one value, which is not trained.
  /// If it is set, there are several streams. It gives the x that f reads, and adds f's output.
  std::shared_ptr<const HyperConnection> hyper_connection;
};

struct SublayerSpec : Residual {
  std::shared_ptr<SublayerKind> kind;
};

/// The queries, keys and values of an attention module, which can be rotated and quantized.
struct QkvSpec {
  std::string module;
  AttentionShape shape;
  std::array<Interval, 2> heads;  // This rank's query heads and KV heads.
};

/// A stage is a set of linear layers that read one input, such as q_proj, k_proj and v_proj. They
/// share a Hessian, and a runtime may fuse them.
struct StageSpec {
  enum Role { kPlain, kRouter, kExpert };

  std::vector<LinearSpec> linears;
  /// The index of the first stage that has the same input, if experts are given every token.
  size_t input = 0;
  std::optional<NormSpec> norm;  // The norm that gives the input. Only stage `input` has it.
  bool reads_residual = false;   // The input is the residual stream, after any norm.
  bool writes_residual = false;  // The output is added to the residual stream.
  /// The sublayer normalises its output and not its input, as in OLMo. Its tokens may then differ
  /// hugely in size, and only each token's relative error reaches the residual stream.
  bool has_relative_errors = false;
  Role role = kPlain;
  std::optional<QkvSpec> qkv;  // Set if the input is the result of attention over a KV cache.
};

/// A place where SmoothQuant or AWQ can fold per-channel scales. The norm or layer that produces an
/// input is divided by them, and the weights that read the input are multiplied by them.
struct Fold {
  std::vector<size_t> stages;      // All the stages that read the input.
  std::string source;              // The first stage's norm, or a linear layer of the stage before.
  std::optional<Columns> outputs;  // The output channels of `source`, if it is a linear layer.
  /// In grouped-query attention, `sharing` consecutive heads of `head_dim` input channels come from
  /// the same outputs, and so need the same scales.
  int64_t sharing = 1;
  int64_t head_dim = 1;
  /// True if only one stage reads the norm, and the next stage writes to the residual stream.
  bool feeds_output_stage = false;

  /// Returns, for each input channel, the index of its source among `outputs`.
  [[nodiscard]] std::vector<int32_t> source_indices() const;
};

/// A block is a list of sublayers. Copies of a BlockSpec share their kinds, so only the family that
/// is building the block may change a kind through `get`.
struct BlockSpec {
  std::vector<SublayerSpec> sublayers;
  /// The name of a tensor in ImageFeatures::named that is added to the block's output at each
  /// image's tokens, as in Qwen3-VL's DeepStack.
  std::optional<std::string> added_features;
  std::string prefix;  // Such as "model.layers.3.". It is empty in a vision tower.

  /// Appends a sublayer.
  template <typename Kind>
  void add(Residual residual, Kind kind) {
    sublayers.push_back({std::move(residual), std::make_shared<Kind>(std::move(kind))});
  }
  /// Lists the sublayers of this kind. A block may have any number of them.
  template <typename Kind>
  [[nodiscard]] std::vector<const Kind*> all() const {
    std::vector<const Kind*> found;
    for (const SublayerSpec& sublayer : sublayers) {
      if (is<Kind>(sublayer)) found.push_back(static_cast<const Kind*>(sublayer.kind.get()));
    }
    return found;
  }
  /// Returns the first sublayer of this kind, or null.
  template <typename Kind>
  [[nodiscard]] const Kind* find() const {
    const std::vector<const Kind*> found = all<Kind>();
    return found.empty() ? nullptr : found[0];
  }
  /// Returns the first sublayer of this kind, which must exist.
  template <typename Kind>
  Kind& get() {
    return static_cast<Kind&>(*slot<Kind>());
  }
  /// Puts `kind` in place of the first sublayer of kind `Old`, whose Residual stays.
  template <typename Old, typename Kind>
  Kind& replace(Kind kind) {
    return static_cast<Kind&>(*(slot<Old>() = std::make_shared<Kind>(std::move(kind))));
  }

  /// These list the contents of all the sublayers, in order.
  [[nodiscard]] std::vector<StageSpec> stages() const;
  [[nodiscard]] std::vector<LinearSpec> linears() const;
  [[nodiscard]] std::vector<NormSpec> norms() const;
  [[nodiscard]] std::vector<Fold> folds() const;
  /// Returns whether any stage belongs to a routed expert.
  [[nodiscard]] bool has_experts() const;

  /// These combine the sublayers' answers. SublayerKind explains each.
  [[nodiscard]] SublayerCost cost(int64_t length) const;
  [[nodiscard]] std::string missing_gradients() const;
  [[nodiscard]] bool needs_images() const;
  [[nodiscard]] NamedWidths received() const;
  /// True for a vision tower's projector, which is a block without a residual connection.
  [[nodiscard]] bool is_projector() const { return sublayers.back().kind->replaces_residual(); }

 private:
  template <typename Kind>
  static bool is(const SublayerSpec& sublayer) {
    return dynamic_cast<const Kind*>(sublayer.kind.get()) != nullptr;
  }
  template <typename Kind>
  std::shared_ptr<SublayerKind>& slot() {
    const auto found = std::ranges::find_if(sublayers, is<Kind>);
    BURNISH_ASSERT(found != sublayers.end());
    return found->kind;
  }
};

}  // namespace burnish
