#include "recipe/plan.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

// The sizes that vLLM's fast kernels take.
constexpr std::array<int64_t, 3> kUsualGroupSizes = {128, 64, 32};

std::set<std::string> ignored_modules(const Recipe& recipe, const Model& model, Log& log) {
  std::vector<std::string> modules = {model.spec().head.name};
  for (const LinearSpec& linear : model.spec().linears()) modules.push_back(linear.name);
  std::set<std::string> ignored;
  for (const Selector& selector : recipe.ignore) {
    int64_t count = 0;
    for (const std::string& module : modules) {
      if (selector.match(module, kLinearClass) == Selector::Match::kNone &&
          selector.match(model.parameters().stored_name(module), "") == Selector::Match::kNone) {
        continue;
      }
      ignored.insert(module);
      ++count;
    }
    if (count > 0) {
      log.note("--ignore \"{}\" keeps {} dense.", selector.text(), count_of(count, "layer"));
    } else {
      log.warn(
          "--ignore \"{}\" matches no linear layer. The nearest is {}; a pattern starts with "
          "\"re:\", as in \"re:.*down_proj\".",
          selector.text(), nearest(selector.text(), modules));
    }
  }
  return ignored;
}

std::vector<LinearSpec> choose_targets(const Model& model, const std::set<std::string>& ignored) {
  std::vector<LinearSpec> targets;
  for (const BlockSpec& block : model.spec().blocks) {
    for (const std::vector<LinearSpec>& stage : block.stages()) {
      for (const LinearSpec& linear : stage) {
        if (ignored.contains(linear.name) != ignored.contains(stage[0].name)) {
          throw InputError(
              "--ignore takes only one of {} and {}. vLLM fuses them and refuses a "
              "mix: ignore all the layers that share that input, or none.",
              stage[0].name, linear.name);
        }
        if (!ignored.contains(linear.name)) targets.push_back(linear);
      }
    }
  }
  if (targets.empty()) throw InputError("--ignore takes every layer, leaving nothing to quantize.");
  return targets;
}

Scheme fit_group_size(const Recipe& recipe, const std::vector<LinearSpec>& targets, Log& log) {
  const auto first_misfit = [&](int64_t size) {
    return std::find_if(targets.begin(), targets.end(),
                        [&](const LinearSpec& linear) { return linear.inputs % size != 0; });
  };
  Scheme scheme = recipe.scheme;
  if (scheme.strategy != Strategy::kGroup) return scheme;
  const auto misfit = first_misfit(scheme.group_size);
  if (misfit == targets.end()) return scheme;

  const auto* fit = std::find_if(kUsualGroupSizes.begin(), kUsualGroupSizes.end(),
                                 [&](int64_t size) { return first_misfit(size) == targets.end(); });
  const std::string problem = fmt::format("{}: {} input columns do not split into groups of {}",
                                          misfit->name, misfit->inputs, scheme.group_size);
  if (fit == kUsualGroupSizes.end()) {
    throw InputError(
        "{}. Pass --group-size -1 for one scale a row, or a size that divides every "
        "width, or --ignore such layers.",
        problem);
  }
  if (recipe.group_size_is_fixed) {
    throw InputError(
        "{}. Pass --group-size {}, which divides every width, or --ignore such layers.", problem,
        *fit);
  }
  log.note("{}, so the group size is {}.", problem, *fit);
  scheme.group_size = *fit;
  return scheme;
}

// A tied head that was saved as a second copy of the embedding need not be saved twice again.
bool head_is_duplicate(const Model& model, Log& log) {
  const std::string head = model.parameters().weight_name(model.spec().head.name);
  const std::string embedding = model.parameters().weight_name(model.spec().embedding);
  if (!model.spec().tied || head == embedding) return false;
  if (model.checkpoint().identical(head, embedding)) {
    log.note("`{}` repeats `{}`, to which it is tied; it is written once.", head, embedding);
    return true;
  }
  log.warn(
      "The config ties `{}` to `{}`, but they differ, so both are kept. Set "
      "tie_word_embeddings to false, or runtimes may disagree on which to use.",
      head, embedding);
  return false;
}

std::vector<TensorInfo> copied_tensors(const Model& model, const std::vector<LinearSpec>& targets,
                                       Log& log) {
  const Parameters& parameters = model.parameters();
  std::set<std::string> replaced;
  for (const LinearSpec& linear : targets) replaced.insert(parameters.weight_name(linear.name));
  if (head_is_duplicate(model, log))
    replaced.insert(parameters.weight_name(model.spec().head.name));

  std::vector<TensorInfo> copied;
  std::vector<std::string> unused;
  for (const TensorInfo& tensor : model.checkpoint().tensors()) {
    if (!replaced.contains(tensor.name)) copied.push_back(tensor);
    if (!parameters.uses(tensor.name)) unused.push_back(tensor.name);
  }
  if (!unused.empty()) {
    log.note("Copying {} that the architecture does not use: {}.",
             count_of(std::ssize(unused), "tensor"), list_of(unused, 2));
  }
  return copied;
}

}  // namespace

Plan make_plan(const Recipe& recipe, const Model& model, Log& log) {
  const Checkpoint& checkpoint = model.checkpoint();
  if (model.parameters().quantized()) {
    throw InputError("{} is already quantized. Compress the dense model that it came from.",
                     checkpoint.folder().string());
  }
  std::set<std::string> ignored = ignored_modules(recipe, model, log);
  const std::vector<LinearSpec> targets = choose_targets(model, ignored);
  ignored.insert(model.spec().head.name);
  const Scheme scheme = fit_group_size(recipe, targets, log);
  if (scheme.strategy == Strategy::kGroup &&
      std::count(kUsualGroupSizes.begin(), kUsualGroupSizes.end(), scheme.group_size) == 0) {
    log.warn("vLLM's fast kernels take groups of 32, 64 or 128, not {}.", scheme.group_size);
  }
  if (targets[0].transposed) {
    log.warn(
        "transformers cannot load this output: it builds these layers as Conv1D, and "
        "compressed-tensors unpacks only Linear. `burnish eval` and `generate` run it.");
  }

  Plan plan{.algorithm = recipe.algorithm,
            .encoding = {scheme, &default_format(scheme)},
            .dense_modules = {ignored.begin(), ignored.end()},
            .copied = copied_tensors(model, targets, log)};
  plan.output = plan.copied;
  for (const LinearSpec& linear : targets) {
    const QuantizedLayer layer{model.parameters().stored_name(linear.name), linear.outputs,
                               linear.inputs, scheme};
    const DType dtype = checkpoint.find(model.parameters().weight_name(linear.name))->dtype;
    for (const TensorInfo& tensor : plan.encoding.format->layout(layer, dtype)) {
      if (checkpoint.find(tensor.name) != nullptr) {
        throw InputError("{} belongs to a quantized model, but the config describes a dense one.",
                         checkpoint.place_of(tensor.name));
      }
      plan.output.push_back(tensor);
    }
    plan.layers[linear.name] = layer;
  }
  return plan;
}

}  // namespace burnish
