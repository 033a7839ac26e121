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
  /// If those collect their flaws, a ruinous one leaves no model, and no `why_no_model` either.
  explicit Source(std::shared_ptr<const StoredWeights> stored);

  [[nodiscard]] const Checkpoint& checkpoint() const { return weights->checkpoint(); }
  [[nodiscard]] std::string model_type() const {
    return checkpoint().config()["model_type"].or_else("").string();
  }

  /// Whether it has towers beside its language model.
  [[nodiscard]] bool is_composite() const {
    const Json& config = checkpoint().config();
    return config.contains("vision_config") || config.contains("audio_config");
  }

  /// Every name that the checkpoint or a runtime has for a module.
  [[nodiscard]] std::vector<std::string> names_of(const std::string& module) const;

  std::shared_ptr<const StoredWeights> weights;
  Architecture architecture;
  /// It has the modules of sentence-transformers, whose files the steps of a job do not carry.
  bool is_sentence_model;
  std::optional<Model> model;
  std::string why_no_model;  // A sentence.
};

enum class Role { kLinear, kHead, kEmbedding, kRouter, kTower, kMtp };

/// A matrix that can be quantized.
struct LinearLayer {
  std::string name;           // As a runtime and a user spell it.
  std::string stored_name;    // As the checkpoint does.
  Slice weight;               // [out, in].
  std::optional<Slice> bias;  // [out, 1], only if it has to be cut out of a stack.
  bool conv1d = false;        // Dense, it is stored [in, out].
  Role role = Role::kLinear;
  bool in_block = false;  // Of a model that can be run.

  /// Whether it is in a vision tower that can be run.
  [[nodiscard]] bool sees_images() const { return in_block && role == Role::kTower; }
  /// Whether calibration sees its input.
  [[nodiscard]] bool is_observed() const { return in_block || role == Role::kHead; }
};

/// The linear layers of a checkpoint.
struct LayerIndex {
  /// Those of `sets`, and then the others.
  [[nodiscard]] std::vector<const LinearLayer*> layers() const;
  /// Selectors, as a YAML list, for the parts of the model that calibration does not reach.
  [[nodiscard]] std::string unobserved_parts() const;

  /// Those that --scheme applies to, in the sets that a runtime fuses.
  std::vector<std::vector<LinearLayer>> sets;
  /// Those that only a recipe reaches: heads, embeddings, routers, towers.
  std::vector<std::vector<LinearLayer>> others;
  /// What a config has to list if it stays dense. Each pattern takes one kind, in any spelling.
  std::vector<std::string> spared;
  std::vector<Selector> spared_patterns;
};

/// From the model's family or, if it has none, from its tensors' names. Guesses go to `log`.
/// The result points into `source`.
LayerIndex index_layers(const Source& source, Log& log);

}  // namespace burnish
