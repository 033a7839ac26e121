#pragma once

// The rules for what `burnish check` can find in a checkpoint itself. Each runtime has more codes,
// for its own limits. All the codes are public: docs/check.md lists them.

#include <string_view>

#include "burnish/check.h"

namespace burnish {

/// What `--fix` does about a finding, and what that costs, in the words of the report.
struct Repair {
  std::string_view action;
  std::string_view cost = "none, since no weight changes";

  auto operator<=>(const Repair&) const = default;
};

namespace repairs {

inline constexpr Repair kNone{"", ""};
inline constexpr Repair kIndex{"rebuild the index"};
inline constexpr Repair kLeaveOut{"keep only the weights that transformers loads"};
inline constexpr Repair kConfig{"rewrite the config in its minimal equivalent form"};
inline constexpr Repair kLists{"rebuild `targets` and `ignore` from the tensors"};
inline constexpr Repair kRepack{
    "repack the same codes without padding",
    "no weight changes, but compressed-tensors before 0.18 misreads 3, 5, 6 and 7 bits"};
inline constexpr Repair kConvert{"store the same codes as compressed-tensors"};
inline constexpr Repair kExpand{"store the zeros densely, and drop `sparsity_config`",
                                "no weight changes, but a sparse format's saving is lost"};
inline constexpr Repair kShareScales{
    "give the fused layers their smallest global scale, and round their group scales again to "
    "match",
    "a second rounding of those scales, which --fix measures"};
inline constexpr Repair kShareInputScales{
    "give the fused layers the input scale with the widest range",
    "no weight changes, and no additional activations are clipped"};
inline constexpr Repair kDecode{"dequantize the affected layers", "the same values, in more bytes"};
inline constexpr Repair kDropTensors{"drop the affected tensors"};
inline constexpr Repair kDropHead{"store the tied tensor once"};
inline constexpr Repair kNameEmbedding{"store the tensor under the embedding's name"};
inline constexpr Repair kUntie{"set tie_word_embeddings to false",
                               "no weight changes, but every runtime then uses the stored head"};
inline constexpr Repair kDropQuantization{"drop the leftover quantization config"};

}  // namespace repairs

struct Rule {
  std::string_view code;
  Severity severity;
  Repair repair = repairs::kNone;
  /// The weights are lost or cannot be converted, so no repaired copy is written.
  bool ruinous = false;
  /// Findings with one code are listed separately if their topics differ.
  std::string_view topic = {};

  [[nodiscard]] constexpr Rule as(Severity other) const {
    return {code, other, repair, ruinous && other == Severity::kFault, topic};
  }
  [[nodiscard]] constexpr Rule with(Repair other) const {
    return {code, severity, other, ruinous, topic};
  }
  [[nodiscard]] constexpr Rule about(std::string_view other) const {
    return {code, severity, repair, ruinous, other};
  }
};

namespace rules {

constexpr Rule ruin(std::string_view code) {
  return {code, Severity::kFault, repairs::kNone, true};
}
constexpr Rule fault(std::string_view code, Repair repair = repairs::kNone) {
  return {code, Severity::kFault, repair};
}
constexpr Rule warning(std::string_view code, Repair repair = repairs::kNone) {
  return {code, Severity::kWarning, repair};
}
constexpr Rule note(std::string_view code, Repair repair = repairs::kNone) {
  return {code, Severity::kNote, repair};
}

// Files.
inline constexpr Rule kUnfinished = ruin("unfinished");
inline constexpr Rule kMissingFile = ruin("missing-file");
inline constexpr Rule kDamagedFile = ruin("damaged-file");
inline constexpr Rule kDuplicateTensor = ruin("duplicate-tensor");
inline constexpr Rule kBadIndex = fault("bad-index", repairs::kIndex);
inline constexpr Rule kStrayWeights = fault("stray-weights", repairs::kLeaveOut);
inline constexpr Rule kBadSideFile = fault("bad-side-file");
inline constexpr Rule kMissingSideFile = note("missing-side-file");
inline constexpr Rule kVocabulary = fault("vocabulary");

// The config.
inline constexpr Rule kBadConfig = ruin("bad-config");
inline constexpr Rule kRefusedKey = fault("refused-key", repairs::kConfig);
inline constexpr Rule kWrongStatus = fault("wrong-status", repairs::kConfig);
inline constexpr Rule kDenseNotIgnored = fault("dense-not-ignored", repairs::kLists);
inline constexpr Rule kQuantizedButIgnored = fault("quantized-but-ignored", repairs::kLists);
inline constexpr Rule kAmbiguousTargets = fault("ambiguous-targets", repairs::kLists);
inline constexpr Rule kLeftoverConfig = fault("leftover-config", repairs::kDropQuantization);
inline constexpr Rule kUnsupported = ruin("unsupported");

// Tensors.
inline constexpr Rule kMissingTensor = ruin("missing-tensor");
inline constexpr Rule kWrongType = ruin("wrong-type");
inline constexpr Rule kWrongShape = ruin("wrong-shape");
inline constexpr Rule kInconsistentLayer = ruin("inconsistent-layer");
inline constexpr Rule kUndescribedLayer = ruin("undescribed-layer");
inline constexpr Rule kExtraBlock = ruin("extra-block");
inline constexpr Rule kStrayScale = fault("stray-scale", repairs::kDropTensors);
inline constexpr Rule kUnusedTensor = note("unused-tensor");
inline constexpr Rule kUnknownArchitecture = note("unknown-architecture");

// Layers.
inline constexpr Rule kFusedSchemes = fault("fused-schemes", repairs::kDecode);
inline constexpr Rule kFusedGlobalScales = fault("fused-global-scales", repairs::kShareScales);
inline constexpr Rule kFusedInputScales = fault("fused-input-scales", repairs::kShareInputScales);
inline constexpr Rule kPaddedPacking = fault("padded-packing", repairs::kRepack);
inline constexpr Rule kScatteredGroups = ruin("scattered-groups");
inline constexpr Rule kQuantizedRouter = warning("quantized-router", repairs::kDecode);
inline constexpr Rule kQuantizedTower = note("quantized-tower");
inline constexpr Rule kTiedHeadDiffers = fault("tied-head-differs", repairs::kUntie);
inline constexpr Rule kTiedHeadOnly = fault("tied-head-only", repairs::kNameEmbedding);
inline constexpr Rule kNoHead = note("no-head");
inline constexpr Rule kTiedHeadRepeated = note("tied-head-repeated", repairs::kDropHead);

// Values.
inline constexpr Rule kNonFinite = ruin("non-finite");
inline constexpr Rule kBadScale = ruin("bad-scale");
inline constexpr Rule kSubnormalScale = warning("subnormal-scale");
inline constexpr Rule kBadCodes = ruin("bad-codes");
inline constexpr Rule kUnwritten = ruin("unwritten");
inline constexpr Rule kSparsity = fault("sparsity", repairs::kExpand);

}  // namespace rules
}  // namespace burnish
