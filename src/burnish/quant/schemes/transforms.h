#pragma once

// The `transform_config` of compressed-tensors. It lists the rotations that are folded into
// weights, and the online rotations that a runtime has to apply.

#include "base/json.h"
#include "quant/names/selector.h"
#include "tensor/dtype.h"

namespace burnish {

enum class Location { kInput, kWeightInput, kWeightOutput, kOutput, kQueries, kKeys };

constexpr bool is_online(Location location) {
  return location != Location::kWeightInput && location != Location::kWeightOutput;
}
std::string name_of(Location location);

/// One config group: a kind of rotation matrix and the places where it is applied. All uses of the
/// same size share one matrix.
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

  /// Returns the name of the tensor that stores a module's matrix. A matrix that several modules
  /// share is stored only with the first.
  [[nodiscard]] std::string tensor_name(const std::string& module, Location location) const {
    return module + "." + name + "_" + name_of(location) + ".weight";
  }

  std::string name;
  std::string place;  // The group's location in the config, for error messages.
  Kind kind = Kind::kHadamard;
  /// The block size of the rotation (`head_dim`). 0 means the module's full width.
  int64_t block = 0;
  DType precision = DType::kF64;
  std::vector<Use> uses;
};

using TransformConfig = std::vector<TransformGroup>;

bool has_online_use(const TransformConfig& transform_config);

/// A null config gives no groups. Throws InputError.
TransformConfig read_transforms(const Json& config);
Json write_transforms(const TransformConfig& transform_config);

}  // namespace burnish
