#pragma once

// An adapter names modules as transformers does after loading, which often differs from their names
// in the base checkpoint.

#include <map>

#include "io/checkpoint.h"

namespace burnish {

/// Where a parameter of the loaded model is stored: in one tensor or, for a stack of experts, in
/// one or two tensors for each expert.
struct StoredParameter {
  /// A tensor that holds consecutive rows of one expert's matrix.
  struct Part {
    std::string tensor;
    int64_t expert = 0;
    int64_t first_row = 0;
  };

  Shape shape;              // The shape in the loaded model.
  std::string tensor;       // This is empty if the parameter is stored in parts.
  std::vector<Part> parts;  // This is empty if the parameter is one tensor.
};

/// Finds a base model's tensors by any of the names that they have had in transformers.
class TensorNames {
 public:
  /// `base` must outlive this object.
  explicit TensorNames(const Checkpoint& base);

  /// Adds a tensor that is not stored, such as a tied head.
  void add(const TensorInfo& tensor);

  /// Throws InputError if the name could mean several tensors.
  [[nodiscard]] std::optional<StoredParameter> find(const std::string& name) const;

 private:
  [[nodiscard]] std::string common_form(const std::string& name) const;
  [[nodiscard]] const TensorInfo* find_tensor(const std::string& name) const;
  [[nodiscard]] std::optional<StoredParameter> find_experts(const std::string& name) const;

  const Checkpoint& base_;
  std::string model_type_;
  /// The key is the `common_form` of the tensor's name.
  std::multimap<std::string, TensorInfo> tensors_;
};

}  // namespace burnish
