#include "adapters/adapter_folder.h"

#include <algorithm>

#include "base/error.h"

namespace burnish {
namespace {

constexpr const char* kPickledAdapterFile = "adapter_model.bin";

using FileNames = std::vector<std::string>;

bool has_any(const fs::path& folder, const FileNames& names) {
  return std::ranges::any_of(names,
                             [&](const std::string& name) { return fs::exists(folder / name); });
}

std::string read_adapter_config(const fs::path& folder) {
  if (!fs::exists(folder / kAdapterConfigFile)) {
    throw InputError(
        "{} has no {}, which an adapter needs to be merged. Give the folder that peft's "
        "save_pretrained wrote.",
        folder.string(), kAdapterConfigFile);
  }
  return read_text(folder / kAdapterConfigFile, AdapterConfig::kMaxBytes);
}

Checkpoint open_adapter_tensors(const fs::path& folder) {
  if (!fs::exists(folder / kAdapterWeightsFile)) {
    throw InputError(
        "{} has {} but no {}. An {} is a pickle, which can run code and is never read; load it "
        "with peft and call save_pretrained to convert it. If the adapter is already merged into "
        "the weights, delete {}.",
        folder.string(), kAdapterConfigFile, kAdapterWeightsFile, kPickledAdapterFile,
        kAdapterConfigFile);
  }
  return Checkpoint::of_file(folder / kAdapterWeightsFile);
}

}  // namespace

Adapter::Adapter(const fs::path& folder)
    : folder(folder),
      config_text(read_adapter_config(folder)),
      config(config_text, folder / kAdapterConfigFile),
      tensors(open_adapter_tensors(folder)) {}

bool holds_adapter(const fs::path& folder) {
  return has_any(folder, {kAdapterConfigFile, kAdapterWeightsFile, kPickledAdapterFile});
}

bool holds_base_weights(const fs::path& folder) {
  // Trainers leave a config.json beside an adapter, and sometimes other safetensors files.
  return fs::exists(folder / kConfigFile) &&
         (single_weight_file(folder) ||
          has_any(folder, {kIndexFile, "pytorch_model.bin", "pytorch_model.bin.index.json"}));
}

fs::path gather_tokenizer(const Checkpoint& base, const fs::path& adapter,
                          const std::function<fs::path()>& make_scratch) {
  const FileNames vocabularies = {"tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json"};
  const FileNames templates = {"chat_template.jinja", "chat_template.json",
                               "additional_chat_templates"};
  const FileNames processors = {"preprocessor_config.json", "processor_config.json"};
  const FileNames settings = {"tokenizer_config.json", "special_tokens_map.json",
                              "added_tokens.json", "merges.txt"};
  const bool own_vocabulary = has_any(adapter, vocabularies);
  const fs::path own_settings = adapter / settings[0];
  const bool own_template =
      has_any(adapter, templates) ||
      (fs::exists(own_settings) && !read_config(own_settings)["chat_template"].is_null());
  const bool own_processor = has_any(adapter, processors);
  if (fs::equivalent(base.folder(), adapter) ||
      !(own_vocabulary || own_template || own_processor || has_any(adapter, settings)))
    return base.folder();
  // A processor also needs the model's config.
  if (own_vocabulary && (own_template || !has_any(base.folder(), templates)) &&
      !has_any(base.folder(), processors))
    return adapter;

  fs::path links = make_scratch();
  const auto link = [&](const FileNames& names, bool from_adapter) {
    for (const std::string& name : names) {
      const fs::path file = (from_adapter ? adapter : base.folder()) / name;
      if (fs::exists(file)) fs::create_symlink(fs::absolute(file), links / name);
    }
  };
  link({kConfigFile}, false);
  link(vocabularies, own_vocabulary);
  link(templates, own_template);
  link(processors, own_processor);
  for (const std::string& name : settings)
    link({name}, own_vocabulary || fs::exists(adapter / name));
  return links;
}

}  // namespace burnish
