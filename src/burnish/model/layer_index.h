#pragma once

#include "base/log.h"
#include "model/model.h"
#include "quant/names/architecture.h"
#include "quant/weights/slice.h"

namespace burnish {

/// A checkpoint to work on, and the model that it is, if a family describes it.
struct Source {
  /// Throws InputError if the tensors contradict the config.
  explicit Source(Checkpoint checkpoint);
  /// If `stored` collects its flaws and one is fatal, `model` and `why_no_model` both stay empty.
  explicit Source(std::shared_ptr<const StoredWeights> stored);

  [[nodiscard]] const Checkpoint& checkpoint() const { return weights->checkpoint(); }
  [[nodiscard]] std::string model_type() const {
    return checkpoint().config()["model_type"].or_else("").string();
  }

  /// Returns whether the model has a vision or audio tower beside its language model.
  [[nodiscard]] bool is_composite() const {
    const Json& config = checkpoint().config();
    return config.contains("vision_config") || config.contains("audio_config");
  }

  /// Lists every name that the checkpoint or a runtime has for a module.
  [[nodiscard]] std::vector<std::string> names_of(const std::string& module) const;

  std::shared_ptr<const StoredWeights> weights;
  Architecture architecture;
  /// The folder has sentence-transformers modules, whose files a job's intermediate steps do not
  /// copy.
  bool is_sentence_model;
  std::optional<Model> model;
  std::string why_no_model;  // The reason, as a sentence, if `model` is empty.
};

enum class Role { kLinear, kHead, kEmbedding, kRouter, kTower, kMtp };

/// A matrix that can be quantized.
struct LinearLayer {
  std::string name;           // The name that runtimes and recipes use.
  std::string stored_name;    // The name in the checkpoint.
  Slice weight;               // [out, in].
  std::optional<Slice> bias;  // [out, 1], only if it has to be cut out of a stack.
  bool conv1d = false;        // The dense weight is stored [in, out].
  Role role = Role::kLinear;
  bool in_block = false;  // The layer is in a block that a family describes.

  /// Returns whether the layer is in a vision tower that can be run.
  [[nodiscard]] bool in_vision_tower() const { return in_block && role == Role::kTower; }
  /// Returns whether calibration sees the layer's input.
  [[nodiscard]] bool is_observed() const { return in_block || role == Role::kHead; }
};

/// The linear layers of a checkpoint.
struct LayerIndex {
  /// Lists the layers of `sets`, and then those of `others`.
  [[nodiscard]] std::vector<const LinearLayer*> layers() const;
  /// Returns a YAML list of selectors for the parts of the model that calibration does not reach.
  [[nodiscard]] std::string unobserved_parts() const;

  /// The layers that --scheme applies to, in the sets that a runtime fuses.
  std::vector<std::vector<LinearLayer>> sets;
  /// The layers that only a recipe can target: heads, embeddings, routers, towers.
  std::vector<std::vector<LinearLayer>> others;
  /// The modules that a config has to list under `ignore` if they stay dense. Each pattern matches
  /// one role of module, under any runtime's name for it.
  std::vector<std::string> ignored;
  std::vector<Selector> ignored_patterns;
};

/// Lists the layers by the model's family or, if it has none, by its tensors' names. Guesses go to
/// `log`. The result points into `source`.
LayerIndex index_layers(const Source& source, Log& log);

}  // namespace burnish
