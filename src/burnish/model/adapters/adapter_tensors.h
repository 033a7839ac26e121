#pragma once

#include <map>

#include "model/adapters/adapter_folder.h"

namespace burnish {

/// An adapter's tensors, sorted by what their names say. Modules and parameters are named as in
/// the loaded model, without peft's wrappers.
struct AdapterTensors {
  /// One LoRA layer. A tensor that it lacks has an empty name.
  struct Layer {
    std::string a;
    std::string b;
    std::string bias;        // B's.
    std::string magnitudes;  // DoRA's.
    bool embedding = false;
  };
  /// A whole parameter.
  struct Saved {
    std::string tensor;
    std::string parameter;
    /// Whether it belongs to a copy that `modules_to_save` made. The model then runs the copy, and
    /// no longer the original module, with which another may still share its weight.
    bool is_copy = false;
  };

  /// Throws InputError for a tensor of an unknown kind, or a layer that is incomplete.
  explicit AdapterTensors(const Adapter& adapter);

  /// By module, and then from the outermost in: each of `target_parameters` wraps its module again.
  std::map<std::string, std::map<int64_t, Layer>> layers;
  std::vector<Saved> saved;
  /// For each module, the tensor with the new rows of its trainable tokens.
  std::map<std::string, std::string> token_rows;
};

}  // namespace burnish
