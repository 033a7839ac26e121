#include "model/adapters/adapter_tensors.h"

#include <array>

#include "base/error.h"

namespace burnish {
namespace {

using Layer = AdapterTensors::Layer;

struct LayerSuffix {
  std::string_view text;
  std::string Layer::*member;
  bool embedding = false;
};

constexpr auto kLayerSuffixes = std::to_array<LayerSuffix>({
    {".lora_A.weight", &Layer::a},
    {".lora_B.weight", &Layer::b},
    {".lora_B.bias", &Layer::bias},
    {".lora_embedding_A", &Layer::a, true},
    {".lora_embedding_B", &Layer::b, true},
    {".lora_magnitude_vector", &Layer::magnitudes},
    {".lora_magnitude_vector.weight", &Layer::magnitudes},
});

bool remove_suffix(std::string& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return false;
  name.resize(name.size() - suffix.size());
  return true;
}

// Removes every component `level` from a dotted name, and returns how many there were.
int64_t remove_level(std::string& name, const std::string& level) {
  int64_t count = 0;
  const std::string part = "." + level + ".";
  for (size_t at = name.find(part); at != std::string::npos; at = name.find(part, at), ++count)
    name.erase(at, part.size() - 1);
  return count;
}

AdapterTensors::Saved saved_parameter(const Adapter& adapter, const std::string& tensor,
                                      std::string name) {
  const bool original =
      remove_level(name, "original_module") + remove_level(name, "token_adapter") > 0;
  remove_level(name, "base_layer");
  // ensure_weight_tying makes a copy of the head that `modules_to_save` does not list.
  const size_t leaf = tensor.rfind('.') + 1;
  const std::string its_original =
      tensor.substr(0, leaf) + "original_module." + tensor.substr(leaf);
  bool copy =
      remove_level(name, "modules_to_save") > 0 || adapter.tensors.find(its_original) != nullptr;
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
    copy = copy || adapter.config.saves_copy_of(name.substr(0, dot));
  return {tensor, name, copy && !original};
}

void require_complete(const Adapter& adapter, const std::string& module, const Layer& layer) {
  const auto refuse = [&](std::string_view problem) {
    throw InputError("{}: {} {}. Check that the two files belong together, or save them again.",
                     (adapter.folder / kAdapterWeightsFile).string(), module, problem);
  };
  if (layer.a.empty() || layer.b.empty()) refuse("lacks lora_A or lora_B");
  if (layer.magnitudes.empty() == adapter.config.dora) {
    refuse(fmt::format("has {} DoRA magnitudes, but use_dora is {} in {}",
                       adapter.config.dora ? "no" : "its", adapter.config.dora,
                       kAdapterConfigFile));
  }
  if (layer.bias.empty() == adapter.config.lora_bias) {
    refuse(fmt::format("has {} bias in lora_B, but lora_bias is {} in {}",
                       adapter.config.lora_bias ? "no" : "a", adapter.config.lora_bias,
                       kAdapterConfigFile));
  }
}

}  // namespace

AdapterTensors::AdapterTensors(const Adapter& adapter) {
  constexpr std::string_view kPrefix = "base_model.model.";
  const std::vector<TensorInfo> tensors = adapter.tensors.tensors();
  if (tensors.empty()) {
    throw InputError("{} holds no tensors, so the fine-tune was not saved. Save it again.",
                     (adapter.folder / kAdapterWeightsFile).string());
  }
  for (const TensorInfo& tensor : tensors) {
    const auto assign = [&](std::string& slot) {
      if (!slot.empty() || !is_weight_type(tensor.dtype) || tensor.bytes() == 0) {
        throw InputError(
            "{} is {} {}; expected one tensor of its kind for each module, of BF16, F16 or F32 and "
            "not empty. Save the adapter again; a sharded model has to be gathered first.",
            adapter.tensors.place_of(tensor.name), name_of(tensor.dtype), to_string(tensor.shape));
      }
      slot = tensor.name;
    };
    std::string name = tensor.name.substr(tensor.name.starts_with(kPrefix) ? kPrefix.size() : 0);
    const auto* suffix = std::ranges::find_if(
        kLayerSuffixes, [&](const LayerSuffix& each) { return name.ends_with(each.text); });
    if (suffix != kLayerSuffixes.end()) {
      const int64_t depth = remove_level(name, "base_layer");
      remove_suffix(name, suffix->text);
      Layer& layer = layers[name][depth];
      assign(layer.*suffix->member);
      layer.embedding = layer.embedding || suffix->embedding;
    } else if (remove_suffix(name, ".token_adapter.trainable_tokens_delta")) {
      assign(token_rows[name]);
    } else if (name.find(".lora_") == std::string::npos) {
      saved.push_back(saved_parameter(adapter, tensor.name, name));
    } else {
      throw InputError(
          "{} is not a tensor that peft saves for LoRA or DoRA, so it cannot be merged. Save the "
          "adapter with PeftModel.save_pretrained.",
          adapter.tensors.place_of(tensor.name));
    }
  }
  for (const auto& [module, wrappers] : layers) {
    for (const auto& [depth, layer] : wrappers) require_complete(adapter, module, layer);
  }
}

}  // namespace burnish
