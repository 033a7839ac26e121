#pragma once

#include <functional>
#include <map>

#include "model/spec.h"
#include "ops/rotation.h"
#include "ops/tape.h"
#include "quant/schemes/transforms.h"

namespace burnish {

/// One use of a rotation.
struct Transform {
  std::shared_ptr<const Rotation> rotation;
  bool transposed = false;

  bool operator==(const Transform&) const = default;
  Tensor operator()(ComputeContext compute, const Tensor& x) const;
};

/// A transform config, resolved for one model.
class ModelTransforms {
 public:
  /// One application of a transform group to one module.
  struct Site {
    const TransformGroup& group;
    const TransformGroup::Use& use;
    const std::string& module;
    int64_t size;
  };
  /// Returns the transform for a site. It is called in the order of the model's modules.
  using Supplier = std::function<Transform(const Site& site)>;

  ModelTransforms() = default;
  /// With `online_only`, skips the transforms that are folded into weights. Throws InputError if a
  /// module does not support a transform that targets it.
  ModelTransforms(const TransformConfig& transform_config, const DecoderSpec& spec,
                  bool online_only, const Supplier& supplier);

  [[nodiscard]] bool empty() const { return transforms_.empty(); }
  /// Lists a location's transforms in order. An online location has at most one.
  [[nodiscard]] std::vector<Transform> at(const std::string& module, Location location) const;
  [[nodiscard]] std::optional<Transform> online(const std::string& module, Location location) const;

 private:
  std::map<std::pair<std::string, Location>, std::vector<Transform>> transforms_;
};

}  // namespace burnish
