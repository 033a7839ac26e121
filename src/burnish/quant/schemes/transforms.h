#pragma once

// The `transform_config` of compressed-tensors: rotations that are folded into weights, and those
// that a runtime has to apply.

#include "base/json.h"
#include "quant/names/selector.h"
#include "tensor/dtype.h"

namespace burnish {

enum class Location { kInput, kWeightInput, kWeightOutput, kOutput, kQueries, kKeys };

constexpr bool is_online(Location location) {
  return location != Location::kWeightInput && location != Location::kWeightOutput;
}
std::string name_of(Location location);

/// Uses of one matrix for each size.
struct TransformGroup {
  enum class Kind { kHadamard, kRandomHadamard, kRandomMatrix };
  struct Use {
    Location location;
    bool inverse = false;
    std::vector<Target> targets;
    std::vector<Target> ignore;
  };

  /// Throws InputError for a name that is not a Kind.
  static Kind kind_of(const Json& name);
  static DType precision_of(const Json& name);

  /// Where a module's matrix is stored, unless an earlier module has the same one.
  [[nodiscard]] std::string tensor_name(const std::string& module, Location location) const {
    return module + "." + name + "_" + name_of(location) + ".weight";
  }

  std::string name;
  std::string place;  // For messages.
  Kind kind = Kind::kHadamard;
  int64_t block = 0;  // 0 for a module's whole width.
  DType precision = DType::kF64;
  std::vector<Use> uses;
};

using TransformConfig = std::vector<TransformGroup>;

bool has_online_use(const TransformConfig& transform_config);

/// Null has no groups. Throws InputError.
TransformConfig read_transforms(const Json& config);
Json write_transforms(const TransformConfig& transform_config);

}  // namespace burnish
