#include "pipeline/planning/rotation_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "model/layers/edits.h"
#include "model/sublayers/attention.h"

namespace burnish {
namespace {

// A pattern for the last part of a module's name still matches if a runtime renames its parents.
std::vector<Target> targets_of(const std::vector<std::string>& modules, const std::string& place) {
  std::vector<Target> targets;
  std::set<std::string> known;
  for (const std::string& name : modules) {
    const size_t dot = name.rfind('.');
    const std::string text = dot == std::string::npos ? name : "re:.*" + name.substr(dot + 1) + "$";
    if (known.insert(text).second) targets.push_back({Selector(text), place});
  }
  return targets;
}

// Only in such blocks can the residual stream, each head's values and the input of the down
// projection be rotated without changing the output.
bool suits_spinquant(const DecoderSpec& spec) {
  const auto is_plain = [](const BlockSpec& block) {
    const auto* attention = block.find<AttentionSpec>();
    return attention != nullptr && attention->projections.size() == 3 && !attention->gates &&
           !attention->gate_layer && !attention->indexer &&
           attention->values.width() == attention->keys.width() && block.sublayers.size() == 2 &&
           block.sublayers[0].pre_norm && !block.sublayers[0].output_norm;
  };
  return !spec.final_mixer && spec.final_norm && spec.final_norm->kind == NormKind::kRms &&
         spec.base_prefix == "model." && std::ranges::all_of(spec.blocks, is_plain);
}

// SpinQuant (arXiv 2405.16406), with fixed rotations.
TransformGroup spin_group(const Rotating& rotating, Rotating::Spin spin, const DecoderSpec& spec) {
  using enum Location;
  const AttentionSpec& attention = *spec.blocks[0].find<AttentionSpec>();
  std::vector<std::string> readers;
  std::vector<std::string> writers = {spec.embedding};
  std::vector<std::string> downs;
  for (const BlockSpec& block : spec.blocks) {
    for (const StageSpec& stage : block.stages()) {
      for (const LinearSpec& linear : stage.linears) {
        (stage.reads_residual ? readers : writers).push_back(linear.name);
        if (stage.writes_residual && linear.name != block.find<AttentionSpec>()->output.name)
          downs.push_back(linear.name);
      }
    }
  }
  readers.push_back(spec.head.name);
  TransformGroup group = rotating.prototype;
  group.name = fmt::format("R{}", spin + 1);
  const auto use = [&](Location location, bool inverse, const std::vector<std::string>& modules) {
    group.uses.push_back({location, inverse, targets_of(modules, rotating.place)});
  };
  if (spin == Rotating::kResidual) {
    use(kWeightOutput, false, writers);
    use(kWeightInput, true, readers);
  } else if (spin == Rotating::kValues) {
    group.block = attention.shape.head_dim;
    use(kWeightOutput, false, {attention.projections.back().name});
    use(kWeightInput, true, {attention.output.name});
  } else if (spin == Rotating::kQueriesAndKeys) {
    group.block = attention.shape.head_dim;
    use(kQueries, false, {attention.name()});
    use(kKeys, false, {attention.name()});
  } else {
    use(kInput, false, downs);
    use(kWeightInput, true, downs);
  }
  return group;
}

TransformConfig transforms_of(const Rotating& rotating, const DecoderSpec& spec,
                              const QuantizationPlan& plan) {
  TransformConfig transform_config = rotating.transform_config;
  for (const Rotating::Spin spin : rotating.spins) {
    transform_config.push_back(spin_group(rotating, spin, spec));
  }
  for (TransformGroup& group : transform_config) {
    const auto clashes = [&](const TransformGroup& other) { return other.name == group.name; };
    while (std::ranges::any_of(plan.transform_config, clashes)) group.name += "_2";
  }
  return transform_config;
}

Rotation make_rotation(const ModelTransforms::Site& site, uint64_t index) {
  Random random(0, index);
  if (site.group.kind == TransformGroup::Kind::kRandomMatrix)
    return Rotation::random_orthogonal(site.size, random);
  const bool plain = site.group.kind == TransformGroup::Kind::kHadamard;
  const std::optional<Rotation> rotation =
      plain ? Rotation::hadamard(site.size) : Rotation::random_hadamard(site.size, random);
  if (rotation) return *rotation;
  throw InputError(
      "{}: {} needs a rotation of size {}, and there is no {}Hadamard matrix of that size. Set "
      "`transform_block_size` to a power of two that divides every width, or `transform_type` to "
      "{}.",
      site.group.place, site.module, site.size, plain ? "plain " : "",
      plain ? "random-hadamard" : "random-matrix");
}

// A runtime rotates the input of fused layers once.
void require_shared_inputs(const RotationEdit& rotate, const DecoderSpec& spec) {
  for (const BlockSpec& block : spec.blocks) {
    for (const StageSpec& stage : block.stages()) {
      for (const LinearSpec& linear : stage.linears) {
        if (rotate.transforms.online(linear.name, Location::kInput) ==
            rotate.transforms.online(stage.linears[0].name, Location::kInput)) {
          continue;
        }
        throw InputError(
            "{} treats {} and {} differently, but they share an input. Rotate both, or neither.",
            rotate.place, stage.linears[0].name, linear.name);
      }
    }
  }
}

// Throws InputError unless SpinQuant can rotate the model's residual stream.
void check_spinquant(const Rotating& rotating, const Model& model, const QuantizationPlan& plan) {
  const DecoderSpec& spec = model.spec();
  if (!plan.edits.empty()) {
    throw InputError("{} would undo the smoothing or rotation before it. Put it first.",
                     rotating.place);
  }
  const auto refuse = [&](const char* reason) {
    throw InputError("{} {}. `QuIPModifier` suits any model.", rotating.place, reason);
  };
  if (spec.tower) refuse("rotates the embeddings, and cannot rotate the image features with them");
  if (!spec.has_head)
    refuse(
        "rotates the hidden states, and the model has no language model head to rotate them back");
  if (!suits_spinquant(spec)) {
    refuse(
        "needs blocks like Llama's: separate q, k and v layers, and RMS norms only before "
        "attention and the MLP");
  }
  // A value head or an MTP layer reads the hidden states too, but no family says how to rotate it.
  const Parameters& parameters = model.parameters();
  for (const auto& [name, weight] : parameters.weights().all()) {
    const bool reads = weight.shape.size() > 1 && weight.columns() % spec.width == 0;
    if (!reads || !name.ends_with(".weight") || parameters.uses(name)) continue;
    throw InputError(
        "{} changes the hidden states, so `{}` would give wrong results: it is not part of the "
        "architecture, and cannot be rotated with it. Remove that tensor, or use `QuIPModifier`.",
        rotating.place, name);
  }
}

}  // namespace

void plan_rotation(const Rotating& rotating, const Model& model, Matcher& matcher,
                   QuantizationPlan& plan) {
  const DecoderSpec& spec = model.spec();
  if (rotating.fuses_norms) check_spinquant(rotating, model, plan);
  TransformConfig transform_config = transforms_of(rotating, spec, plan);
  for (TransformGroup& group : transform_config) {
    for (TransformGroup::Use& use : group.uses) {
      const auto ignored = matcher.ignored(use.ignore);
      for (const Target& target : use.targets) {
        for (const auto& [module, kind] : matcher.require(target, Matcher::Reach::kModules)) {
          if (module->layer == nullptr || !module->layer->in_vision_tower() ||
              ignored.contains(module->name))
            continue;
          throw InputError(
              "{}: this version cannot rotate a tower. Add 're:.*(vis|connector|projector)' to "
              "`ignore`, for layers such as {}.",
              rotating.place, module->name);
        }
      }
      use.targets = matcher.respell(use.targets);
      use.ignore = matcher.respell(use.ignore);
    }
  }

  std::map<std::pair<std::string, int64_t>, std::shared_ptr<const Rotation>> rotations;
  std::set<std::pair<const Rotation*, bool>> stored;
  const auto supply = [&](const ModelTransforms::Site& site) {
    const auto& [group, use, module, size] = site;
    auto& rotation = rotations[{group.name, size}];
    if (!rotation) {
      rotation = std::make_shared<Rotation>(
          make_rotation(site, uint64_t{plan.edits.size()} << 32 | rotations.size()));
    }
    // A runtime transposes and normalises a Hadamard matrix itself, but takes any other as it is.
    const bool as_stored = group.kind == TransformGroup::Kind::kRandomMatrix;
    const Transform kept{rotation, as_stored && use.inverse};
    if (is_online(use.location) && stored.emplace(rotation.get(), kept.transposed).second) {
      const std::string name =
          group.tensor_name(model.parameters().stored_name(module), use.location);
      plan.matrices.push_back({{name, group.precision, {size, size}},
                               kept,
                               as_stored ? 1 : static_cast<float>(std::sqrt(size))});
    }
    return Transform{rotation, use.inverse};
  };
  RotationEdit rotate{rotating.place, rotating.name, rotating.fuses_norms,
                      ModelTransforms(transform_config, spec, false, supply)};
  if (rotate.transforms.empty()) {
    throw InputError("{} would change nothing: it ignores all its targets.", rotating.place);
  }
  for (const auto& entry : rotations) rotate.bytes += entry.second->bytes();
  require_shared_inputs(rotate, spec);
  plan.edits.emplace_back(std::move(rotate));

  // This throws if two modifiers rotate the same values at run time.
  plan.transform_config.insert(plan.transform_config.end(), transform_config.begin(),
                               transform_config.end());
  std::ignore = ModelTransforms(plan.transform_config, spec, true,
                                [](const ModelTransforms::Site&) { return Transform(); });
}

void edit_embedding_and_head(const Model& model, LayerIndex& layer_index, QuantizationPlan& plan) {
  const DecoderSpec& spec = model.spec();
  const bool fuses = std::ranges::any_of(plan.rotations(), &RotationEdit::fuses_norms);
  const std::vector<Transform> outputs =
      plan.transforms_at(spec.embedding, Location::kWeightOutput);
  const std::vector<Transform> inputs = plan.transforms_at(spec.head.name, Location::kWeightInput);
  for (std::vector<LinearLayer>& set : layer_index.others) {
    Slice& weight = set[0].weight;
    if (set[0].name == spec.embedding && !outputs.empty()) {
      weight = weight.edited([outputs](Backend& backend, const Tensor& rows) {
        return transform_values(backend, rows, outputs);
      });
    } else if (set[0].name == spec.head.name && (fuses || !inputs.empty())) {
      weight = weight.edited([&model, fuses, inputs](Backend& backend, Tensor rows) {
        if (fuses) {
          rows = absorb_gain(backend, rows,
                             model.parameters().norm(backend, *model.spec().final_norm));
        }
        return transform_inputs(backend, rows, inputs);
      });
    }
  }
  if (!fuses) return;
  const Parameters& parameters = model.parameters();
  plan.final_gain =
      Slice(*parameters.weights().find(parameters.weight_name(spec.final_norm->name)))
          .edited([adds_one = spec.final_norm->adds_one](Backend& backend, const Tensor& gain) {
            return ops::scale(backend, ops::ones(backend, gain.shape()), adds_one ? 0 : 1);
          });
}

}  // namespace burnish
