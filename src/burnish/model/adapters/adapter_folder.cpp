#include "model/adapters/adapter_folder.h"

#include <algorithm>

#include "base/error.h"
#include "io/model_files.h"
#include "io/side_files.h"

namespace burnish {
namespace {

constexpr const char* kPickledAdapterFile = "adapter_model.bin";

bool has_any(const fs::path& folder, const std::vector<std::string>& names) {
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
  return fs::exists(folder / kAdapterConfigFile) || holds_adapter_weights(folder);
}

bool holds_adapter_weights(const fs::path& folder) {
  return has_any(folder, {kAdapterWeightsFile, kPickledAdapterFile});
}

bool holds_base_weights(const fs::path& folder) {
  // Trainers leave a config.json beside an adapter, and sometimes other safetensors files.
  return fs::exists(folder / kConfigFile) &&
         (single_weight_file(folder) ||
          has_any(folder, {kIndexFile, "pytorch_model.bin", "pytorch_model.bin.index.json"}));
}

fs::path gather_tokenizer(const Checkpoint& base, const fs::path& adapter,
                          const std::function<fs::path()>& make_scratch) {
  if (fs::equivalent(base.folder(), adapter)) return base.folder();
  std::vector<std::string> unwanted;
  for (const std::string& name : ModelFiles(base.folder()).needed) {
    const FileKind kind = kind_of_file(name);
    if (kind == FileKind::kHead || kind == FileKind::kWeights || kind == FileKind::kOther)
      unwanted.push_back(name);
  }
  SideFiles files(base.folder(), unwanted);
  if (!files.overlay(adapter)) return base.folder();
  files.add(kConfigFile, base.config().dump());
  // Messages about the tokenizer show this folder, so it gets the adapter's name.
  fs::path folder = make_scratch() / fs::canonical(adapter).filename();
  files.copy_to(folder);
  return folder;
}

}  // namespace burnish
