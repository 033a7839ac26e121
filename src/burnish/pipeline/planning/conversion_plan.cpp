#include "pipeline/planning/conversion_plan.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "pipeline/planning/runtime_plan.h"

namespace burnish {
namespace {

constexpr const char* kDense = "dense";

}  // namespace

Plan::Layer adopt_layer(const StoredWeight& weight, const Dialect& dialect) {
  const QuantizedLayer& layer = *weight.layer;
  try {
    if (!layer.format().holds(layer.scheme())) {
      throw InputError("the values of {} do not lie on a grid", layer.format().name);
    }
    if (layer.stack > 0) throw InputError("it is a stack of experts in one tensor");
    return {layer.module, Slice(weight), dialect.adopt(layer)};
  } catch (const InputError& error) {
    throw InputError("{}: {}", layer.module, error.what());
  }
}

std::vector<std::string> conversion_targets() {
  std::vector<std::string> names = {kDense};
  for (const Dialect* dialect : all_dialects()) {
    if (dialect->write != nullptr) names.emplace_back(dialect->method);
  }
  return names;
}

const Dialect* find_conversion_target(const std::string& name) {
  if (lower_case(name) == kDense) return nullptr;
  for (const Dialect* dialect : all_dialects()) {
    if (dialect->write != nullptr && dialect->method == lower_case(name)) return dialect;
  }
  throw InputError("--to is \"{}\"; expected one of {}.", name, list_of(conversion_targets()));
}

Plan plan_conversion(const Source& source, const Dialect* dialect, RuntimeChoice runtime, Log& log,
                     const std::function<void(QuantizedLayer& layer)>& adjust) {
  const std::vector<const StoredWeight*>& quantized = source.weights->quantized();
  if (quantized.empty() && source.weights->sparse_tensors() > 0) {
    if (dialect != nullptr && dialect != &kCompressedTensorsDialect) {
      throw InputError("{} is sparse, but not quantized. Use --to dense.",
                       source.checkpoint().place());
    }
    dialect = nullptr;
  } else if (quantized.empty() && (dialect != nullptr || !(source.checkpoint().adapter_folder() ||
                                                           source.checkpoint().is_rearranged()))) {
    throw InputError(
        "{} has only dense weights, so there is nothing to convert. `burnish compress` quantizes "
        "it.",
        source.checkpoint().place());
  }
  const QuantizationConfig& config = source.weights->quantization();
  if (has_online_use(config.transform_config) && dialect != &kCompressedTensorsDialect) {
    throw InputError(
        "{} is rotated at run time, which only compressed-tensors can describe. Use it as it is.",
        source.checkpoint().place());
  }
  Log silent;  // Guesses only affect how the config lists layers that are already dense.
  const LayerIndex layer_index = index_layers(source, silent);
  Plan plan{.runtime = runtime};
  if (dialect == nullptr) {
    if (std::ranges::any_of(quantized,
                            [](auto* one) { return one->layer->encoding.inputs.has_value(); }))
      log.note("The dense model does not quantize activations, as the source does.");
    complete_plan(plan, source, layer_index, nullptr, log);
    require_runtime(plan, source, layer_index, log);
    return plan;
  }
  try {
    for (const StoredWeight* weight : quantized) {
      plan.sets.push_back({{adopt_layer(*weight, *dialect)}});
      if (adjust) adjust(plan.sets.back().layers[0].target);
    }
    plan.attention = config.attention;
    plan.transform_config = config.transform_config;
    keep_dense_for_runtimes(plan, source, layer_index, *dialect, log);
    complete_plan(plan, source, layer_index, dialect, log);
  } catch (const InputError& error) {
    throw InputError(
        "{} cannot become {} without loss: {}. Use --to dense, or quantize it anew with `burnish "
        "compress`.",
        source.checkpoint().place(), dialect->method, error.what());
  }
  require_runtime(plan, source, layer_index, log);
  return plan;
}

}  // namespace burnish
