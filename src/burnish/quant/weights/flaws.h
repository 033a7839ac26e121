#pragma once

#include <fmt/format.h>

#include <functional>

#include "io/tensor_store.h"

namespace burnish {

/// One way in which a checkpoint's tensors contradict its config.
struct Flaw {
  enum Kind {
    kConfig,   // The config has a value that no model could have.
    kMissing,  // A tensor is missing. kType and kShape mean that its dtype or shape is wrong.
    kType,
    kShape,
    kLayer,        // A layer's tensors contradict one another.
    kUndescribed,  // There are quantized codes that the config does not describe.
    kExtra,        // There is a block beyond the last one in the config.
    kUnlisted,     // A layer is dense, but `targets` and `ignore` declare it quantized.
    /// A layer is quantized, but the config declares it dense. Only this kind and kUnlisted leave
    /// the weights readable.
    kIgnored,
  };

  Kind kind;
  std::string subject;  // The name of a tensor, a module or a file.
  std::string message;
};

/// Receives the flaws that the readers of a checkpoint find. By default, the first flaw is thrown
/// as an InputError. Given a list, it collects the flaws, and the readers continue with whatever
/// can still be read.
class Flaws {
 public:
  Flaws() = default;
  /// The list must outlive the readers' constructors.
  explicit Flaws(std::vector<Flaw>& list) : list_(&list) {}

  [[nodiscard]] bool collects() const { return list_ != nullptr; }
  /// Whether some tensor that the config implies cannot be read.
  [[nodiscard]] bool any_fatal() const;

  void report(Flaw::Kind kind, const std::string& subject, const std::string& message) const;
  /// Reports tensors that contradict the config. The message is one sentence without its full stop,
  /// and advice is appended to it.
  template <typename... Args>
  void report_mismatch(Flaw::Kind kind, const std::string& subject,
                       fmt::format_string<Args...> format, Args&&... args) const {
    const std::string problem = fmt::format(format, std::forward<Args>(args)...);
    report(kind, subject, problem + ". Check that the config belongs to these weights.");
  }
  /// Runs `step`, and reports any InputError that it throws as a flaw. UnsupportedFormat is not a
  /// flaw, and propagates. Returns whether `step` succeeded.
  bool attempt(Flaw::Kind kind, const std::string& subject,
               const std::function<void()>& step) const;
  /// Like TensorStore::require, but reports a mismatch as a flaw. Returns whether the tensor
  /// matches.
  bool require(const TensorStore& store, const TensorInfo& expected) const;

 private:
  std::vector<Flaw>* list_ = nullptr;
};

}  // namespace burnish
