#include "nn/turns.h"

#include <algorithm>

#include "base/error.h"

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
    if (block.attention) {
      const int64_t head = block.attention->shape.head_dim;
      modules.push_back(
          {block.attention->name(), spec.attention_class, {{kQueries, head}, {kKeys, head}}});
    }
    for (const auto& [name, inputs, outputs, bias, transposed, cut] : block.linears()) {
      const bool routes = block.experts && name == block.experts->router.name;
      modules.push_back({name,
                         routes ? "" : kLinearClass,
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

bool takes(const TransformGroup::Use& use, const Module& module) {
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

Tensor Turn::operator()(Engine engine, const Tensor& x) const {
  Tensor out = (*rotation)(engine.backend, x, transposed);
  if (!engine.follows({&x})) return out;
  engine.tape->record(out,
                      [x, back = Turn{rotation, !transposed}](Tape& tape, const Tensor& gradient) {
                        tape.add(x, back(tape.backend(), gradient));
                      });
  return out;
}

Turns::Turns(const Transforms& transforms, const DecoderSpec& spec, bool online_only,
             const Supplier& supplier) {
  if (transforms.empty()) return;
  for (const Module& module : modules_of(spec)) {
    for (const TransformGroup& group : transforms) {
      for (const TransformGroup::Use& use : group.uses) {
        if ((online_only && !is_online(use.location)) || !takes(use, module)) continue;
        std::vector<Turn>& turns = turns_[{module.name, use.location}];
        if (is_online(use.location) && !turns.empty()) {
          throw InputError(
              "{} is the second to rotate the {} of {} at run time. Runtimes take one.",
              group.place, name_of(use.location), module.name);
        }
        turns.push_back(supplier({group, use, module.name, size_at(group, use.location, module)}));
      }
    }
  }
}

std::vector<Turn> Turns::at(const std::string& module, Location location) const {
  const auto found = turns_.find({module, location});
  return found == turns_.end() ? std::vector<Turn>() : found->second;
}

std::optional<Turn> Turns::online(const std::string& module, Location location) const {
  const std::vector<Turn> turns = at(module, location);
  return turns.empty() ? std::nullopt : std::optional(turns[0]);
}

}  // namespace burnish
