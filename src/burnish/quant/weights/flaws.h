#pragma once

#include <functional>

#include "io/tensor_store.h"

namespace burnish {

/// One way in which a checkpoint's tensors contradict its config.
struct Flaw {
  enum Kind {
    kConfig,   // A value that no model could have.
    kMissing,  // The next three are of one tensor.
    kType,
    kShape,
    kLayer,        // A layer's tensors contradict one another.
    kUndescribed,  // Codes, of which the config says nothing.
    kExtra,        // A block past the last.
    kUnlisted,     // A dense layer that `targets` and `ignore` call quantized,
    kIgnored,      // or the reverse. These two alone leave the weights readable.
  };

  Kind kind;
  std::string subject;  // A tensor, a module or a file.
  std::string message;
};

/// Where the readers of a checkpoint report its flaws. By default the first one is thrown as an
/// InputError. Given a list, they go on with whatever can still be read.
class Flaws {
 public:
  Flaws() = default;
  /// The list must outlive the readers' constructors.
  explicit Flaws(std::vector<Flaw>& list) : list_(&list) {}

  [[nodiscard]] bool collects() const { return list_ != nullptr; }
  /// Whether some tensor that the config implies cannot be read.
  [[nodiscard]] bool ruinous() const;

  void report(Flaw::Kind kind, const std::string& subject, const std::string& message) const;
  /// Reports the InputError that `step` may throw, unless that is UnsupportedFormat, which is no
  /// flaw and passes through. This and the next return whether all was well.
  bool attempt(Flaw::Kind kind, const std::string& subject,
               const std::function<void()>& step) const;
  /// As TensorStore::require.
  bool require(const TensorStore& store, const TensorInfo& expected) const;

 private:
  std::vector<Flaw>* list_ = nullptr;
};

}  // namespace burnish
