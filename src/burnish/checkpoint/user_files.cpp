#include "checkpoint/user_files.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/model_files.h"
#include "checkpoint/output_folder.h"

namespace burnish {
namespace {

// Whether a runtime reads a file of that name to prepare the model's inputs.
bool prepares_inputs(const std::string& name) {
  const FileKind kind = kind_of_file(name);
  return kind == FileKind::kTokenizer || kind == FileKind::kChatTemplate ||
         kind == FileKind::kProcessor || kind == FileKind::kSettings;
}

// vLLM takes every safetensors file at the top of a folder for the model's.
bool is_weights_or_config(const std::string& name) {
  return kind_of_file(name) == FileKind::kWeights ||
         (matches_any({"[!.]*.safetensors"}, name) && name.find('/') == std::string::npos);
}

bool is_made_by_job(const std::string& name) {
  return matches_any({kManifestFile, kReportFile, kReportPage, kCardFile, kRecipeFile}, name);
}

// If the earlier job wrote the same tokenizer, the user's edits of it suit the new model too.
bool has_same_tokenizer(const Checksums& earlier, const Checksums& incoming) {
  const auto tokenizer_in = [](Checksums files) {
    std::erase_if(files, [](const auto& entry) { return !prepares_inputs(entry.first); });
    return files;
  };
  return tokenizer_in(earlier) == tokenizer_in(incoming);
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
  // The manifests of release 0.1.0 have no checksums. A copy of a source's file can be compared
  // with the source's, and any other file goes by its time.
  if (incoming.contains(name) && !is_made_by_job(name) && !is_weights_or_config(name))
    return checksum(name) == incoming.at(name);
  return !is_newer(folder_ / name, folder_ / kManifestFile);
}

// The link or file that stands where a folder above `name` would be, or nothing.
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
  const bool edits_suit =
      earlier.files.empty() ? tokenizer_is_callers_ : has_same_tokenizer(earlier.files, incoming);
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
               (prepares_inputs(name) && !edits_suit)) {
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
        "replaced or taken for a part of the new model, and Burnish never removes them. Move them "
        "away, or name another folder.",
        folder_.string(), list_of({obstacles.begin(), obstacles.end()}, 5));
  }
  return sorting;
}

}  // namespace burnish
