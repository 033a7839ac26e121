#include "model/adapters/tensor_names.h"

#include <array>

#include "base/error.h"

namespace burnish {
namespace {

// The renames that transformers applies as it loads a checkpoint, and the prefixes that have moved
// between its releases. They apply in this order, to a name with a dot at each end.
constexpr auto kLoadRenames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {".model.", "."},
    {".language_model.", "."},
    {".vision_tower.vision_model.", ".vision_tower."},
    {".embed_out.", ".lm_head."},
    {".block_sparse_moe.", ".mlp."},
    {".mlp.input_linear.weight.", ".mlp.experts.gate_up_proj."},
    {".mlp.output_linear.weight.", ".mlp.experts.down_proj."},
    {".mlp.router.layer.", ".mlp.router."},
    {".mlp.router.", ".mlp.gate."},
});

// Returns the layers whose rows make up one expert's matrix in a stack, in each known naming.
std::vector<std::vector<std::string>> expert_layers_in(const std::string& stack) {
  if (stack == "gate_up_proj") return {{"gate_proj", "up_proj"}, {"w1", "w3"}};
  if (stack == "down_proj") return {{"down_proj"}, {"w2"}};
  return {{stack}};
}

}  // namespace

TensorNames::TensorNames(const Checkpoint& base)
    : base_(base), model_type_(base.config()["model_type"].or_else("").string()) {
  for (const TensorInfo& tensor : base.tensors()) add(tensor);
}

void TensorNames::add(const TensorInfo& tensor) {
  tensors_.emplace(common_form(tensor.name), tensor);
}

std::string TensorNames::common_form(const std::string& name) const {
  std::string form = "." + name + ".";
  // A checkpoint that was saved without its head lacks the prefix of the base model.
  for (const std::string& prefix : {std::string("transformer"), model_type_}) {
    if (name.starts_with(prefix + ".")) form = form.substr(form.find('.', 1));
  }
  for (const auto& [from, to] : kLoadRenames) {
    for (size_t at = form.find(from); at != std::string::npos; at = form.find(from, at))
      form.replace(at, from.size(), to);
  }
  return form;
}

const TensorInfo* TensorNames::find_tensor(const std::string& name) const {
  if (const TensorInfo* exact = base_.find(name)) return exact;
  const auto [first, end] = tensors_.equal_range(common_form(name));
  if (first == end) return nullptr;
  if (std::next(first) != end) {
    throw InputError(
        "The adapter changes `{}`, which in {} could be `{}` or `{}`. Check that this is the "
        "adapter's base model.",
        name, base_.place(), first->second.name, std::next(first)->second.name);
  }
  return &first->second;
}

std::optional<StoredParameter> TensorNames::find_experts(const std::string& name) const {
  const size_t leaf = name.rfind('.') + 1;
  for (const std::vector<std::string>& layers : expert_layers_in(name.substr(leaf))) {
    const auto weight = [&](int64_t expert, const std::string& layer) {
      return find_tensor(fmt::format("{}{}.{}.weight", name.substr(0, leaf), expert, layer));
    };
    const TensorInfo* first = weight(0, layers[0]);
    if (first == nullptr || first->shape.size() != 2) continue;
    StoredParameter stack{{0, std::ssize(layers) * first->shape[0], first->shape[1]}};
    for (int64_t& expert = stack.shape[0]; weight(expert, layers[0]) != nullptr; ++expert) {
      for (int64_t i = 0; i < std::ssize(layers); ++i) {
        const TensorInfo* part = weight(expert, layers[i]);
        if (part == nullptr || part->shape != first->shape) return std::nullopt;
        stack.parts.push_back({part->name, expert, i * first->shape[0]});
      }
    }
    return stack;
  }
  return std::nullopt;
}

std::optional<StoredParameter> TensorNames::find(const std::string& name) const {
  if (const TensorInfo* tensor = find_tensor(name))
    return StoredParameter{tensor->shape, tensor->name};
  return find_experts(name);
}

}  // namespace burnish
