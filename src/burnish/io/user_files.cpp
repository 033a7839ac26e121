#include "io/user_files.h"

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint.h"
#include "io/model_files.h"
#include "io/output_folder.h"

namespace burnish {
namespace {

// Whether a runtime reads a file of this name to prepare the model's inputs.
bool prepares_inputs(const std::string& name) {
  const FileKind kind = kind_of_file(name);
  return kind == FileKind::kTokenizer || kind == FileKind::kChatTemplate ||
         kind == FileKind::kProcessor || kind == FileKind::kSettings;
}

// vLLM loads every safetensors file at the top of a folder as part of the model.
bool is_weights_or_config(const std::string& name) {
  return kind_of_file(name) == FileKind::kWeights ||
         (matches_any({"[!.]*.safetensors"}, name) && name.find('/') == std::string::npos);
}

bool is_made_by_job(const std::string& name) {
  return matches_any({kManifestFile, kReportFile, kReportPage, kCardFile, kRecipeFile}, name);
}

bool has_same_vocabulary(const fs::path& first, const fs::path& second) {
  return !fs::exists(first) || !fs::exists(second) ||
         Json::read(first)["model"]["vocab"].equals(Json::read(second)["model"]["vocab"]);
}

}  // namespace

const std::string& UserFiles::checksum(const std::string& name) {
  std::string& known = checksums_[name + " " + File::open(folder_ / name).stamp()];
  if (known.empty()) known = checksum_of_file(folder_ / name);
  return known;
}

bool UserFiles::is_unchanged(const std::string& name, const Manifest& earlier,
                             const Checksums& incoming) {
  if (!earlier.files.contains(name) || !fs::is_regular_file(fs::symlink_status(folder_ / name)))
    return false;
  if (const std::string& recorded = earlier.files.at(name); !recorded.empty())
    return checksum(name) == recorded;
  // Manifests from release 0.1.0 have no checksums. A file that was copied from the source model is
  // compared with the source, and any other file is judged by its modification time.
  if (incoming.contains(name) && !is_made_by_job(name) && !is_weights_or_config(name))
    return checksum(name) == incoming.at(name);
  return !is_newer(folder_ / name, folder_ / kManifestFile);
}

// Whether the user's version of a tokenizer, template or settings file was made for the new model's
// tokenizer.
bool UserFiles::suits_new_model(const std::string& name, const Manifest& earlier,
                                const Checksums& incoming) {
  if (earlier.files.contains(kConfigFile) && !earlier.files.at(kConfigFile).empty()) {
    const auto tokenizer_in = [&](Checksums files) {
      std::erase_if(files, [&](const auto& entry) {
        const std::string& other = entry.first;
        return other != name &&
               (!prepares_inputs(other) || kind_of_file(other) == FileKind::kSettings);
      });
      return files;
    };
    return tokenizer_in(earlier.files) == tokenizer_in(incoming);
  }
  const bool predates_manifest =
      earlier.files.contains(name) &&
      fs::last_write_time(folder_ / name) < fs::last_write_time(folder_ / kManifestFile);
  if (!script_tokenizer_ || predates_manifest) return false;
  if (!has_same_vocabulary_)
    has_same_vocabulary_ = has_same_vocabulary(folder_ / "tokenizer.json", *script_tokenizer_);
  return *has_same_vocabulary_;
}

// Returns the symlink or file that stands where a parent folder of `name` should be, or "" if there
// is none.
std::string UserFiles::blocking_parent(const std::string& name) const {
  std::string found;
  for (fs::path parent = fs::path(name).parent_path(); !parent.empty();
       parent = parent.parent_path()) {
    const fs::file_status status = fs::symlink_status(folder_ / parent);
    if (fs::exists(status) && !fs::is_directory(status)) found = parent;
  }
  return found;
}

UserFiles::Sorting UserFiles::sort(const Checksums& incoming) {
  const Manifest earlier = Manifest::read(folder_);
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_))
    names.insert(entry.path().filename());
  for (const Checksums* files : {&earlier.files, &incoming}) {
    for (const auto& entry : *files) names.insert(entry.first);
  }
  if (!earlier.files.empty()) names.erase(kManifestFile);

  Sorting sorting;
  std::set<std::string> obstacles;
  for (const std::string& name : names) {
    const bool wanted = incoming.contains(name);
    if (const std::string parent = blocking_parent(name); !parent.empty()) {
      if (wanted) obstacles.insert(parent);
    } else if (!fs::exists(fs::symlink_status(folder_ / name))) {
      continue;
    } else if (is_unchanged(name, earlier, incoming)) {
      sorting.ours.push_back(name);
    } else if (const bool readable = fs::is_regular_file(folder_ / name);
               wanted && readable && kind_of_file(name) != FileKind::kWeights &&
               checksum(name) == incoming.at(name)) {
      sorting.skipped.insert(name);
    } else if (is_weights_or_config(name) || name == kManifestFile ||
               (prepares_inputs(name) && !suits_new_model(name, earlier, incoming))) {
      obstacles.insert(name);
    } else if (wanted) {
      const bool is_document = kind_of_file(name) == FileKind::kDocument && !is_made_by_job(name);
      const bool source_is_same =
          earlier.files.contains(name) && earlier.files.at(name) == incoming.at(name);
      if (readable &&
          (is_document || prepares_inputs(name) || (source_is_same && !is_made_by_job(name)))) {
        sorting.skipped.insert(name);
        sorting.kept.push_back(name);
      } else {
        obstacles.insert(name);
      }
    }
  }
  if (!obstacles.empty()) {
    throw InputError(
        "{} holds files that Burnish did not write, or that have changed since: {}. They would be "
        "replaced or mistaken for a part of the new model, and Burnish never removes them. Move "
        "them away, or name another folder.",
        folder_.string(), list_of({obstacles.begin(), obstacles.end()}, 5));
  }
  return sorting;
}

}  // namespace burnish
