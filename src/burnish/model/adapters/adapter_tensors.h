#pragma once

#include <map>

#include "model/adapters/adapter_folder.h"

namespace burnish {

/// An adapter's tensors, classified by their names. Modules and parameters are named as in the
/// loaded model, without peft's wrappers.
struct AdapterTensors {
  /// The tensor names of one LoRA layer. The name of an absent tensor is empty.
  struct Layer {
    std::string a;
    std::string b;
    std::string bias;        // The bias of lora_B.
    std::string magnitudes;  // DoRA's magnitude vector.
    bool embedding = false;
  };
  /// A parameter that the adapter stores in full.
  struct Saved {
    std::string tensor;
    std::string parameter;
    /// Whether the parameter belongs to a copy that `modules_to_save` made. The model then runs the
    /// copy instead of the original module, whose weight may still be tied to another module.
    bool is_copy = false;
  };

  /// Throws InputError for a tensor of an unknown kind, or a layer that is incomplete.
  explicit AdapterTensors(const Adapter& adapter);

  /// The layers by module, and then by depth from the outermost wrapper inwards. Each of
  /// `target_parameters` wraps its module once more.
  std::map<std::string, std::map<int64_t, Layer>> layers;
  std::vector<Saved> saved;
  /// For each module, the tensor with the new rows of its trainable tokens.
  std::map<std::string, std::string> token_rows;
};

}  // namespace burnish
