#include "check/weight_files.h"

#include <cstdio>

#include "io/mistral_files.h"
#include "io/model_files.h"
#include "io/output_folder.h"
#include "model/families/heads.h"

namespace burnish {
namespace {

bool has_pickles(const fs::path& folder) {
  return std::any_of(fs::directory_iterator(folder), {}, [](const fs::directory_entry& entry) {
    const fs::path kind = entry.path().extension();
    return (kind == ".bin" && entry.path().stem() != "training_args") || kind == ".pt" ||
           kind == ".pth" || kind == ".gguf";
  });
}

// Returns all the shard names that `file` implies: three for "model-00002-of-00003.safetensors",
// and none for a name of another form.
std::vector<std::string> series_of(const std::string& file) {
  int index = 0;
  int count = 0;
  const size_t middle = file.rfind("-of-");
  if (middle == std::string::npos || middle < 5 ||
      std::sscanf(&file[middle - 5], "%5d-of-%5d", &index, &count) != 2) {
    return {};
  }
  std::vector<std::string> files;
  for (int i = 1; i <= count; ++i)
    files.push_back(fmt::format("{}{:05}{}", file.substr(0, middle - 5), i, file.substr(middle)));
  return files;
}

}  // namespace

WeightFiles::WeightFiles(fs::path folder, Findings& findings) : folder_(std::move(folder)) {
  files_ = list_weight_files(folder_);
  const bool indexed = fs::exists(folder_ / kIndexFile);
  const bool has_config = fs::exists(folder_ / kConfigFile);
  if (OutputFolder::is_unfinished(folder_)) {
    opens_ = false;
    findings.add(rules::kUnfinished, kConfigFile,
                 "{} is an output of Burnish without its {}, which is written last. Run the same "
                 "command again.",
                 folder_.string(), kConfigFile);
    return;
  }
  if (is_mistral_folder(folder_)) {
    read_mistral(findings);
    return;
  }
  if (files_.empty() && !indexed && (!has_config || has_pickles(folder_))) {
    throw InputError(
        "{} has neither {} nor {}. Give a model's own folder. Only safetensors weights are read; "
        "transformers' save_pretrained converts other formats.",
        folder_.string(), kWeightsFile, kIndexFile);
  }
  read_config(findings);
  if (const std::optional<std::string> file = single_weight_file(folder_)) {
    read_shard(*file, findings);
  } else if (files_.empty() && !indexed) {
    read_shard(kWeightsFile, findings);
  } else {
    read_sharded(findings);
  }
  find_strays(findings);
}

void WeightFiles::read_config(Findings& findings) {
  const fs::path path = folder_ / kConfigFile;
  if (!fs::exists(path)) {
    findings.add(rules::kMissingFile.about("config"), kConfigFile,
                 "{} is missing, and nothing loads without it. Download or copy it.",
                 path.string());
  } else {
    findings.attempt(rules::kBadConfig, kConfigFile, [&] {
      const Json config = burnish::read_config(path);
      if (!config.is_object()) config.reject("an object");
      config_ = config;
    });
  }
  opens_ = !config_.is_null();
}

void WeightFiles::read_mistral(Findings& findings) {
  std::set<std::string> wanted;
  opens_ = findings.attempt(rules::kBadIndex.with(repairs::kNone), kMistralIndexFile,
                            [&] { wanted = mistral_weight_files(folder_); });
  for (const std::string& file : wanted) read_shard(file, findings);
  opens_ = opens_ && findings.attempt(rules::kBadConfig, kMistralConfigFile,
                                      [&] { config_ = Checkpoint(folder_).config(); });
}

void WeightFiles::read_sharded(Findings& findings) {
  const fs::path path = folder_ / kIndexFile;
  ShardIndex index;
  const bool readable = findings.attempt(rules::kBadIndex, kIndexFile, [&] {
    if (!fs::exists(path))
      throw InputError("{} is missing, so loaders do not find the shards.", path.string());
    index = read_index(path);
    if (index.files.empty()) index.json["weight_map"].reject("the file of each tensor");
  });
  std::set<std::string> wanted;
  if (readable) {
    for (const auto& entry : index.files) wanted.insert(entry.second);
  } else {
    for (const std::string& file : files_) {
      for (const std::string& sibling :
           wanted.contains(file) ? std::vector<std::string>() : series_of(file))
        wanted.insert(sibling);
    }
  }
  if (wanted.empty()) wanted.insert(kWeightsFile);
  for (const std::string& file : wanted) read_shard(file, findings);
  if (opens_ && !(readable && compare(index.files, index.json, findings)))
    mirror_with_correct_index();
}

void WeightFiles::read_shard(const std::string& file, Findings& findings) {
  const fs::path path = folder_ / file;
  shards_.insert(file);
  if (!fs::exists(path)) {
    opens_ = false;
    return findings.add(rules::kMissingFile, file, "{} is {}. Download or copy it.", path.string(),
                        fs::is_symlink(path) ? "a broken link" : "missing");
  }
  std::optional<TensorFileReader> shard;
  if (!findings.attempt(rules::kDamagedFile, file, [&] { shard.emplace(path); })) {
    opens_ = false;
    return;
  }
  for (const auto& [name, tensor] : shard->tensors()) {
    tensor_bytes_ += tensor.bytes();
    if (tensor_files_.emplace(name, file).second) continue;
    opens_ = false;
    findings.add(rules::kDuplicateTensor, name,
                 "`{}` is in both {} and {}. The files may come from different revisions; download "
                 "the model again.",
                 name, tensor_files_.at(name), file);
  }
}

bool WeightFiles::compare(const TensorFiles& listed, const Json& index, Findings& findings) const {
  const std::string path = folder_ / kIndexFile;
  bool usable = true;
  for (const auto& [name, file] : listed) {
    const auto place = tensor_files_.find(name);
    if (place != tensor_files_.end() && place->second == file) continue;
    usable = false;
    if (place != tensor_files_.end()) {
      findings.add(rules::kBadIndex, name, "{} puts `{}` in {}, but it is in {}.", path, name, file,
                   place->second);
    } else {
      // Some tools list a tied head in the index, although they rightly do not store it.
      findings.add(
          name == "lm_head.weight" ? rules::kBadIndex : rules::kMissingTensor.about("index"), name,
          "{} lists `{}`, which no shard holds. Download the model again.", path, name);
    }
  }
  for (const auto& [name, file] : tensor_files_) {
    if (listed.contains(name)) continue;
    findings.add(rules::kBadIndex.about("unlisted"), name,
                 "{} does not list `{}`, which is in {}, so a loader that trusts the index misses "
                 "the tensor.",
                 path, name, file);
  }
  const Json total = index["metadata"].is_object() ? index["metadata"]["total_size"] : Json();
  if (usable && !total.is_null() && !total.equals(tensor_bytes_)) {
    findings.add(rules::kBadIndex.as(Severity::kWarning), "total_size",
                 "{} gives a total_size of {}, but the tensors take {} bytes.", path, total.dump(),
                 tensor_bytes_);
  }
  return usable;
}

void WeightFiles::find_strays(Findings& findings) const {
  const bool indexed = fs::exists(folder_ / kIndexFile);
  // A head that the model's own code loads is not a stray file, if an index keeps vLLM from reading
  // it.
  std::set<std::string> files = files_;
  if (indexed) {
    for (const std::string& file : ModelFiles(folder_).needed) files.erase(file);
  }
  const bool index_conflicts = indexed && shards_.contains(kWeightsFile) && files.size() > 1;
  for (const std::string& file : files) {
    // Mistral's own format, which vLLM recognizes, and optimizer state are not strays either.
    if (shards_.contains(file) || file.starts_with("consolidated") || file == kTrainingStateFile)
      continue;
    if (file == kAdapterWeightsFile) {
      findings.add(rules::kStrayWeights.as(indexed ? Severity::kWarning : Severity::kFault), file,
                   "{} is an adapter. transformers applies it only if peft is installed, and vLLM "
                   "does not apply it from there.",
                   (folder_ / file).string());
    } else if (indexed && !index_conflicts) {
      findings.add(rules::kStrayWeights.as(Severity::kWarning), file,
                   "{} is not in the index, so no runtime reads it.", (folder_ / file).string());
    } else {
      findings.add(
          rules::kStrayWeights, file,
          "{} is in the same folder as {}. transformers reads only the latter, and vLLM reads {}.",
          (folder_ / file).string(), *shards_.begin(),
          index_conflicts ? "what the index lists" : "every safetensors file");
    }
  }
}

void WeightFiles::mirror_with_correct_index() {
  const fs::path& mirror = mirror_.emplace().path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const fs::path name = entry.path().filename();
    if (name != kIndexFile) fs::create_symlink(fs::absolute(entry.path()), mirror / name);
  }
  const Json map = Json::object({tensor_files_.begin(), tensor_files_.end()});
  write_text(mirror / kIndexFile, Json::object({{"weight_map", map}}).dump());
}

Checkpoint WeightFiles::open() const {
  if (is_mistral_folder(folder_)) return Checkpoint(folder_);
  Checkpoint checkpoint(mirror_ ? mirror_->path() : folder_, config_);
  restore_tied_embedding(checkpoint);
  return checkpoint;
}

std::string WeightFiles::with_original_path(std::string message) const {
  if (!mirror_) return message;
  const std::string mirror = mirror_->path();
  const size_t at = message.find(mirror);
  return at == std::string::npos ? message : message.replace(at, mirror.size(), folder_.string());
}

}  // namespace burnish
