#include "quant/weights/expert_stacks.h"

#include <set>

#include "base/error.h"
#include "ops/ops.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

using Layers = std::map<std::string, StackedLayer>;

constexpr std::string_view kExperts = "experts";

// The names that checkpoints give the stacks of one block. The first set that matches is used.
const std::vector<std::vector<std::string>>& stack_names() {
  static const std::vector<std::vector<std::string>> kNames = {
      {"gate_up_proj", "down_proj"},
      {"gate_proj", "up_proj", "down_proj"},
      {"up_proj", "down_proj"},
      {"w1", "w3", "w2"},
      {"w13", "w2"},
      {"w13_weight", "w2_weight"},
      {"input_linear", "output_linear"},
      {"fc1", "fc2"},
  };
  return kNames;
}

bool is_stack(const StoredWeight* weight) {
  return weight != nullptr && is_weight_type(weight->dtype) && weight->shape.size() == 3 &&
         weight->bytes() > 0;
}

// Returns how many projections (1 or 2) a stack holds for each expert, or 0 if its shape does not
// match the down projection in this orientation.
int64_t layers_in(const StoredWeight& stack, const StoredWeight& down, bool transposed) {
  const int out = transposed ? 2 : 1;
  const int in = transposed ? 1 : 2;
  if (stack.shape[0] != down.shape[0] || stack.shape[in] != down.shape[out]) return 0;
  if (stack.shape[out] == down.shape[in]) return 1;
  return stack.shape[out] == 2 * down.shape[in] ? 2 : 0;
}

// Returns nothing unless each name refers to a stack and the stacks' shapes are consistent.
std::optional<ExpertStacks> stacks_named(const StoredWeights& weights, const std::string& parent,
                                         const std::vector<std::string>& names,
                                         const std::string& suffix) {
  const bool has_module = parent.ends_with(fmt::format(".{}.", kExperts));
  // JetMoE also uses these names for experts in its attention, which no runtime quantizes.
  if (has_module && names[0] == "input_linear") return std::nullopt;
  ExpertStacks stacks{has_module ? parent.substr(0, parent.size() - 1) : parent + kExperts.data()};
  for (const std::string& name : names) {
    const std::string module = parent + name;
    if (!is_stack(stacks.weights.emplace_back(weights.find(module + suffix)))) return std::nullopt;
    stacks.biases.push_back(weights.find(module + "_bias"));
  }
  const StoredWeight& down = *stacks.weights.back();
  const auto fit = [&](bool transposed) {
    return std::all_of(stacks.weights.begin(), stacks.weights.end() - 1, [&](const auto* stack) {
      const int64_t count = layers_in(*stack, down, transposed);
      return names.size() == 2 ? count > 0 : count == 1;
    });
  };
  // Unfused stacks are consistent in either orientation. The down projection then decides, because
  // it has `hidden_size` outputs.
  const Json width = text_config_of(weights.checkpoint().config())["hidden_size"];
  stacks.transposed =
      !fit(false) || (fit(true) && !width.equals(down.shape[1]) && width.equals(down.shape[2]));
  return fit(stacks.transposed) ? std::optional(stacks) : std::nullopt;
}

// A quantized stack is [experts, out, in], whatever its dense form is.
bool is_transposed_when_dense(const StoredWeight& stack) { return stack.layer.has_value(); }

// One expert's partly filled matrix of a stack, with the output channels as its rows.
struct Pending {
  Tensor rows;
  int64_t filled = 0;
};

}  // namespace

bool are_stack_names(const std::vector<std::string>& stacks) {
  const std::string parent = stacks[0].starts_with("experts.") ? "experts." : "";
  const std::string suffix = stacks[0].ends_with(".weight") ? ".weight" : "";
  return std::ranges::any_of(stack_names(), [&](std::vector<std::string> names) {
    for (std::string& name : names) name = fmt::format("{}{}{}", parent, name, suffix);
    return names == stacks;
  });
}

std::vector<std::string> projection_names(const ExpertFacts& facts, size_t count) {
  if (facts.projections.size() == count) return facts.projections;
  const std::vector<std::string> usual = {"gate_proj", "up_proj", "down_proj"};
  return {usual.end() - static_cast<int64_t>(count), usual.end()};
}

Layers ExpertStacks::layers(const ExpertFacts& facts) const {
  const bool fused = layers_in(*weights[0], *weights.back(), transposed) == 2;
  const std::vector<std::string> names = projection_names(facts, weights.size() + (fused ? 1 : 0));
  Layers layers;
  for (int64_t expert = 0; expert < weights[0]->shape[0]; ++expert) {
    for (size_t i = 0; i < names.size(); ++i) {
      const size_t source = fused ? i / 2 : i;
      const Slice stored = Slice::of_stack(*weights[source], expert);
      const Slice matrix = transposed ? stored.transposed() : stored;
      const auto own_rows = [&](const Slice& rows) {
        if (!fused || source > 0) return rows;
        const int64_t half = rows.rows() / 2;
        const auto projection = static_cast<int64_t>(i);
        return facts.interleaved ? rows.every(2, projection, half)
                                 : rows.every(1, projection * half, half);
      };
      StackedLayer layer{own_rows(matrix)};
      if (biases[source] != nullptr)
        layer.bias = own_rows(Slice::of_stack(*biases[source], expert).transposed());
      layers.emplace(fmt::format("{}.{}.{}", module, expert, names[i]), layer);
    }
  }
  return layers;
}

ExpertLayout ExpertStacks::layout() const {
  ExpertLayout layout{.transposed = transposed != is_transposed_when_dense(*weights[0])};
  for (const StoredWeight* stack : weights)
    layout.stacks.push_back(stack->name.substr(module.size() - kExperts.size()));
  return layout;
}

std::vector<ExpertStacks> find_expert_stacks(const StoredWeights& weights) {
  std::vector<ExpertStacks> found;
  std::set<const StoredWeight*> taken;
  for (const auto& [name, weight] : weights.all()) {
    if (!is_stack(&weight) || taken.contains(&weight)) continue;
    const std::string module = without_weight(name);
    const std::string parent = module.substr(0, module.rfind('.') + 1);
    for (const std::vector<std::string>& names : stack_names()) {
      if (module != parent + names[0]) continue;
      if (auto stacks = stacks_named(weights, parent, names, name.substr(module.size()))) {
        taken.insert(stacks->weights.begin(), stacks->weights.end());
        found.push_back(std::move(*stacks));
        break;
      }
      // The other names could also belong to a convolution, so only the first set is an error.
      if (&names != &stack_names().front()) continue;
      throw InputError(
          "{}: `{}` is a stack of experts, {}, but there is no `{}down_proj` of a matching shape. "
          "Check that the weights are complete.",
          weights.checkpoint().place(), name, to_string(weight.shape), parent);
    }
  }
  return found;
}

Layers find_stacked_layers(const StoredWeights& weights) {
  const std::vector<ExpertStacks> found = find_expert_stacks(weights);
  if (found.empty()) return {};
  const Architecture architecture(weights.checkpoint().config());
  Layers layers;
  for (const ExpertStacks& stacks : found) {
    for (size_t i = 0; i < stacks.weights.size(); ++i) {
      if (stacks.biases[i] == nullptr) continue;
      const Shape& shape = stacks.weights[i]->shape;
      weights.checkpoint().require(
          {stacks.biases[i]->name, DType::kF32, {shape[0], shape[stacks.transposed ? 2 : 1]}});
    }
    for (const auto& [name, layer] : stacks.layers(architecture.experts())) {
      if (weights.find(name + ".weight") == nullptr && layers.emplace(name, layer).second) continue;
      throw InputError("{}: {} is stored both on its own and in `{}`. Export the model again.",
                       weights.checkpoint().place(), name, layer.weight.weight().name);
    }
  }
  return layers;
}

TensorInfo dense_stack(const StoredWeight& stack) {
  TensorInfo tensor = stack;
  if (is_transposed_when_dense(stack)) std::swap(tensor.shape.end()[-1], tensor.shape.end()[-2]);
  return tensor;
}

TensorSink restacking(Backend& backend, const std::map<std::string, Slice>& slices,
                      TensorSink sink) {
  if (slices.empty()) return sink;
  const auto pending = std::make_shared<std::map<std::pair<std::string, int64_t>, Pending>>();
  return [&backend, &slices, sink = std::move(sink), pending](const std::string& name,
                                                              int64_t offset, const Tensor& part) {
    const auto found = slices.find(name);
    if (found == slices.end()) return sink(name, offset, part);
    const Slice& slice = found->second;
    const StoredWeight& stack = slice.weight();
    const int64_t bytes = stack.bytes() / stack.shape[0];
    const std::pair key = {stack.name, slice.index_in_stack()};
    auto& [rows, filled] = (*pending)[key];
    if (!rows.defined())
      rows = backend.empty(stack.dtype,
                           {bytes / size_of(stack.dtype) / slice.columns(), slice.columns()});
    const Tensor values = part.host().reshape({slice.rows(), slice.columns()});
    backend.copy(
        values.dtype() == stack.dtype ? values : ops::to_dense(backend, values, stack.dtype),
        slice.place_in(rows));
    filled += slice.rows();
    if (filled < rows.rows()) return;
    const bool transposes = slice.is_transposed() != is_transposed_when_dense(stack);
    sink(stack.name, key.second * bytes, transposes ? ops::transpose(backend, rows) : rows);
    pending->erase(key);
  };
}

}  // namespace burnish
