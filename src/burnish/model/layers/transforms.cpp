#include "model/layers/transforms.h"

#include <algorithm>

#include "base/error.h"
#include "model/sublayers/attention.h"
#include "model/sublayers/experts.h"

namespace burnish {
namespace {

// A module, and its width at each location that it has.
struct Module {
  std::string name;
  std::string class_name;
  std::map<Location, int64_t> widths;
};

std::vector<Module> modules_of(const DecoderSpec& spec) {
  using enum Location;
  std::vector<Module> modules = {
      {spec.embedding, kEmbeddingClass, {{kWeightOutput, spec.head.inputs}}}};
  for (const BlockSpec& block : spec.blocks) {
    for (const AttentionSpec* attention : block.all<AttentionSpec>()) {
      const int64_t head = attention->shape.head_dim;
      modules.push_back(
          {attention->name(), spec.attention_class, {{kQueries, head}, {kKeys, head}}});
    }
    const auto* experts = block.find<ExpertsSpec>();
    for (const auto& [name, inputs, outputs, bias, transposed, cut] : block.linears()) {
      const bool is_router = experts != nullptr && name == experts->router.name;
      modules.push_back({name,
                         is_router ? "" : kLinearClass,
                         {{kInput, inputs},
                          {kWeightInput, inputs},
                          {kWeightOutput, outputs},
                          {kOutput, outputs}}});
    }
  }
  if (!spec.has_head) return modules;
  modules.push_back({spec.head.name,
                     kLinearClass,
                     {{kInput, spec.head.inputs}, {kWeightInput, spec.head.inputs}}});
  return modules;
}

bool is_targeted(const TransformGroup::Use& use, const Module& module) {
  const auto matches = [&](const Target& target) {
    return target.selector.matches(module.name, module.class_name);
  };
  return std::any_of(use.targets.begin(), use.targets.end(), matches) &&
         std::none_of(use.ignore.begin(), use.ignore.end(), matches);
}

int64_t size_at(const TransformGroup& group, Location location, const Module& module) {
  const auto width = module.widths.find(location);
  if (width == module.widths.end()) {
    throw InputError("{}: {} cannot be rotated at its {}. Add it to `ignore`.", group.place,
                     module.name, name_of(location));
  }
  if (group.block > 0 && width->second % group.block != 0) {
    throw InputError(
        "{}: the {} of {} is {} wide, which does not split into blocks of {}. Choose "
        "another transform_block_size.",
        group.place, name_of(location), module.name, width->second, group.block);
  }
  return group.block > 0 ? group.block : width->second;
}

}  // namespace

Tensor Transform::operator()(ComputeContext compute, const Tensor& x) const {
  Tensor out = (*rotation)(compute.backend, x, transposed);
  if (!compute.follows({&x})) return out;
  return compute.tape->record(
      out, [x, back = Transform{rotation, !transposed}](Tape& tape, const Tensor& gradient) {
        tape.add(x, back(tape.backend(), gradient));
      });
}

ModelTransforms::ModelTransforms(const TransformConfig& transform_config, const DecoderSpec& spec,
                                 bool online_only, const Supplier& supplier) {
  if (transform_config.empty()) return;
  for (const Module& module : modules_of(spec)) {
    for (const TransformGroup& group : transform_config) {
      for (const TransformGroup::Use& use : group.uses) {
        if ((online_only && !is_online(use.location)) || !is_targeted(use, module)) continue;
        std::vector<Transform>& transforms = transforms_[{module.name, use.location}];
        if (is_online(use.location) && !transforms.empty()) {
          throw InputError(
              "{} is the second to rotate the {} of {} at run time. Runtimes support one such "
              "rotation, so remove one.",
              group.place, name_of(use.location), module.name);
        }
        transforms.push_back(
            supplier({group, use, module.name, size_at(group, use.location, module)}));
      }
    }
  }
}

std::vector<Transform> ModelTransforms::at(const std::string& module, Location location) const {
  const auto found = transforms_.find({module, location});
  return found == transforms_.end() ? std::vector<Transform>() : found->second;
}

std::optional<Transform> ModelTransforms::online(const std::string& module,
                                                 Location location) const {
  const std::vector<Transform> transforms = at(module, location);
  return transforms.empty() ? std::nullopt : std::optional(transforms[0]);
}

}  // namespace burnish
