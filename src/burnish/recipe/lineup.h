#pragma once

#include "recipe/plan.h"

namespace burnish {

/// What a runtime finds in a checkpoint. That may be stored or only planned, so that one set of
/// rules judges both. The source and the survey must outlive it.
struct Lineup {
  /// The source as it is.
  Lineup(const Source& source, const Survey& survey);
  /// What the plan makes of it.
  Lineup(const Plan& plan, const Source& source, const Survey& survey);

  const Source& source;
  const Survey& survey;
  /// The quantized layers, in the sets that a runtime fuses.
  std::vector<std::vector<QuantizedLayer>> sets;
  std::optional<AttentionScheme> attention;
  bool rotates = false;  // As it runs.
  Json section;          // The `quantization_config`. It may be null.
  std::string method;    // Its dialect.
};

/// Something that a runtime is known to refuse, misread or run badly, although the bytes are those
/// that the format's own tool would write. docs/runtimes.md has the evidence.
struct Limit {
  enum Kind { kVllmRefuses, kVllmSlow, kTransformers };
  // The topics that other code acts on.
  static constexpr std::string_view kShare = "share";  // A rank's part does not fit a kernel.
  static constexpr std::string_view kPadded = "padded";
  static constexpr std::string_view kScattered = "scattered";
  static constexpr std::string_view kShorthand = "shorthand";
  static constexpr std::string_view kSparse = "sparsity";
  static constexpr std::string_view kUnpacked = "unpacked";

  Kind kind;
  std::string_view topic;  // The same for all layers that have the same trouble.
  std::string subject;
  std::string message;
  bool convertible = false;  // It goes away if the same weights are written as compressed-tensors.
};

}  // namespace burnish
