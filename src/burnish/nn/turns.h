#pragma once

#include <functional>
#include <map>

#include "formats/transforms.h"
#include "nn/spec.h"
#include "ops/rotation.h"
#include "ops/tape.h"

namespace burnish {

/// One use of a rotation.
struct Turn {
  std::shared_ptr<const Rotation> rotation;
  bool transposed = false;

  bool operator==(const Turn&) const = default;
  Tensor operator()(Engine engine, const Tensor& x) const;
};

/// A transform config, resolved for one model.
class Turns {
 public:
  /// One use of a group on one module.
  struct Site {
    const TransformGroup& group;
    const TransformGroup::Use& use;
    const std::string& module;
    int64_t size;
  };
  /// Gives the turn of the values at a site. It is called in the order of the model's modules.
  using Supplier = std::function<Turn(const Site& site)>;

  Turns() = default;
  /// With `online_only`, skips those that are folded into weights. Throws InputError for a use
  /// that its module cannot take.
  Turns(const Transforms& transforms, const DecoderSpec& spec, bool online_only,
        const Supplier& supplier);

  [[nodiscard]] bool empty() const { return turns_.empty(); }
  /// In order. There is at most one at a location that is online.
  [[nodiscard]] std::vector<Turn> at(const std::string& module, Location location) const;
  [[nodiscard]] std::optional<Turn> online(const std::string& module, Location location) const;

 private:
  std::map<std::pair<std::string, Location>, std::vector<Turn>> turns_;
};

}  // namespace burnish
