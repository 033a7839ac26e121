#pragma once

// The rules for what `burnish check` can find in a checkpoint itself. Each runtime has more codes,
// for its own limits. All the codes are public: docs/check.md lists them.

#include <string_view>

#include "burnish/check.h"

namespace burnish {

enum class Repair {
  kNone,
  kIndex,
  kLeaveOut,
  kConfig,
  kLists,
  kRepack,
  kConvert,
  kExpand,
  kShareScales,
  kShareInputScales,
  kDecode,
  kDropTensors,
  kDropHead,
  kUntie,
  kDropQuantization,
  kNameEmbedding,
};

struct Rule {
  std::string_view code;
  Severity severity;
  Repair repair = Repair::kNone;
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

constexpr Rule ruin(std::string_view code) { return {code, Severity::kFault, Repair::kNone, true}; }
constexpr Rule fault(std::string_view code, Repair repair = Repair::kNone) {
  return {code, Severity::kFault, repair};
}
constexpr Rule warning(std::string_view code, Repair repair = Repair::kNone) {
  return {code, Severity::kWarning, repair};
}
constexpr Rule note(std::string_view code, Repair repair = Repair::kNone) {
  return {code, Severity::kNote, repair};
}

// Files.
inline constexpr Rule kUnfinished = ruin("unfinished");
inline constexpr Rule kMissingFile = ruin("missing-file");
inline constexpr Rule kDamagedFile = ruin("damaged-file");
inline constexpr Rule kDuplicateTensor = ruin("duplicate-tensor");
inline constexpr Rule kBadIndex = fault("bad-index", Repair::kIndex);
inline constexpr Rule kStrayWeights = fault("stray-weights", Repair::kLeaveOut);
inline constexpr Rule kBadSideFile = fault("bad-side-file");
inline constexpr Rule kMissingSideFile = note("missing-side-file");
inline constexpr Rule kVocabulary = fault("vocabulary");

// The config.
inline constexpr Rule kBadConfig = ruin("bad-config");
inline constexpr Rule kRefusedKey = fault("refused-key", Repair::kConfig);
inline constexpr Rule kWrongStatus = fault("wrong-status", Repair::kConfig);
inline constexpr Rule kDenseNotIgnored = fault("dense-not-ignored", Repair::kLists);
inline constexpr Rule kQuantizedButIgnored = fault("quantized-but-ignored", Repair::kLists);
inline constexpr Rule kAmbiguousTargets = fault("ambiguous-targets", Repair::kLists);
inline constexpr Rule kLeftoverConfig = fault("leftover-config", Repair::kDropQuantization);
inline constexpr Rule kUnsupported = ruin("unsupported");

// Tensors.
inline constexpr Rule kMissingTensor = ruin("missing-tensor");
inline constexpr Rule kWrongType = ruin("wrong-type");
inline constexpr Rule kWrongShape = ruin("wrong-shape");
inline constexpr Rule kInconsistentLayer = ruin("inconsistent-layer");
inline constexpr Rule kUndescribedLayer = ruin("undescribed-layer");
inline constexpr Rule kExtraBlock = ruin("extra-block");
inline constexpr Rule kStrayScale = fault("stray-scale", Repair::kDropTensors);
inline constexpr Rule kUnusedTensor = note("unused-tensor");
inline constexpr Rule kUnknownArchitecture = note("unknown-architecture");

// Layers.
inline constexpr Rule kFusedSchemes = fault("fused-schemes", Repair::kDecode);
inline constexpr Rule kFusedGlobalScales = fault("fused-global-scales", Repair::kShareScales);
inline constexpr Rule kFusedInputScales = fault("fused-input-scales", Repair::kShareInputScales);
inline constexpr Rule kPaddedPacking = fault("padded-packing", Repair::kRepack);
inline constexpr Rule kScatteredGroups = ruin("scattered-groups");
inline constexpr Rule kQuantizedRouter = warning("quantized-router", Repair::kDecode);
inline constexpr Rule kQuantizedTower = note("quantized-tower");
inline constexpr Rule kTiedHeadDiffers = fault("tied-head-differs", Repair::kUntie);
inline constexpr Rule kTiedHeadOnly = fault("tied-head-only", Repair::kNameEmbedding);
inline constexpr Rule kNoHead = note("no-head");
inline constexpr Rule kTiedHeadRepeated = note("tied-head-repeated", Repair::kDropHead);

// Values.
inline constexpr Rule kNonFinite = ruin("non-finite");
inline constexpr Rule kBadScale = ruin("bad-scale");
inline constexpr Rule kSubnormalScale = warning("subnormal-scale");
inline constexpr Rule kBadCodes = ruin("bad-codes");
inline constexpr Rule kUnwritten = ruin("unwritten");
inline constexpr Rule kSparsity = fault("sparsity", Repair::kExpand);

}  // namespace rules
}  // namespace burnish
