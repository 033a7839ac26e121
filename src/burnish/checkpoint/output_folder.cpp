#include "checkpoint/output_folder.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "burnish/version.h"
#include "checkpoint/checkpoint.h"

namespace burnish {
namespace {

constexpr const char* kStagingFolder = ".burnish-unfinished";
constexpr const char* kWorkFolder = ".work";
constexpr const char* kPublishingMark = "publishing";
constexpr int kManifestVersion = 1;

bool is_checkpoint(const fs::path& path) {
  return path.filename().string().starts_with(kCheckpointPrefix) && !fs::is_symlink(path) &&
         fs::exists(path / kTrainingStateFile);
}

// Relative, sorted, and without the staging folder or checkpoints. Links count as files and are not
// followed.
std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> files;
  for (fs::recursive_directory_iterator entry(folder); entry != fs::end(entry); ++entry) {
    const fs::path path = entry->path().lexically_relative(folder);
    if (path == kStagingFolder || path == kWorkFolder || path == "lost+found" ||
        path.filename() == ".DS_Store" ||
        (entry.depth() == 0 && entry->is_directory() && is_checkpoint(entry->path()))) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink() || !entry->is_directory()) {
      files.push_back(path);
    }
  }
  std::sort(files.begin(), files.end());
  return files;
}

std::set<fs::path> manifest_files(const fs::path& folder) {
  if (!fs::exists(folder / kManifestFile)) return {};
  const Json manifest = Json::read(folder / kManifestFile);
  if (manifest["format_version"].integer(1, INT32_MAX) > kManifestVersion) {
    manifest["format_version"].reject("1: a newer Burnish wrote this folder");
  }
  const std::vector<std::string> names = manifest["files"].strings();
  std::set<fs::path> files(names.begin(), names.end());
  files.insert(kManifestFile);
  return files;
}

// Removes a file, and the folders below `root` that this leaves empty.
void remove_file(const fs::path& root, const fs::path& file) {
  fs::remove(root / file);
  std::error_code not_empty;
  for (fs::path folder = file.parent_path(); !folder.empty(); folder = folder.parent_path()) {
    fs::remove(root / folder, not_empty);
  }
}

}  // namespace

bool OutputFolder::is_unfinished(const fs::path& path) {
  return !fs::exists(path / kConfigFile) &&
         (fs::exists(path / kStagingFolder) || fs::exists(path / kManifestFile));
}

void OutputFolder::require_apart(const fs::path& output, const fs::path& source) {
  const auto lies_in = [](const fs::path& inner, const fs::path& outer) {
    for (fs::path folder = fs::weakly_canonical(fs::absolute(inner));;
         folder = folder.parent_path()) {
      if (std::error_code absent; fs::equivalent(folder, outer, absent)) return true;
      if (!folder.has_relative_path()) return false;
    }
  };
  const bool inside = lies_in(output, source);
  if (!inside && !lies_in(source, output)) return;
  throw InputError(
      "The output {} {} the model's own folder {}{}. The source is never changed: choose another "
      "output folder.",
      output.string(), inside ? "is" : "holds", source.string(),
      inside ? ", or lies inside it" : "");
}

OutputFolder::OutputFolder(const fs::path& path, bool overwrite)
    : path_(path), staging_(path / kStagingFolder) {
  if (fs::exists(path) && !fs::is_directory(path)) {
    throw InputError("The output {} is a file. Name a new or empty folder.", path.string());
  }
  for (fs::path folder = fs::absolute(path); !fs::exists(fs::symlink_status(folder));
       folder = folder.parent_path()) {
    created_.push_back(folder);
  }
  try {
    fs::create_directories(path);
    lock_ = File::open_folder(path);
    if (!lock_->try_lock()) {
      throw InputError("Another job is writing to {}. Wait for it, or choose another folder.",
                       path.string());
    }
  } catch (...) {
    lock_.reset();
    remove_if_empty();
    throw;
  }
  try {
    const bool finished = !earlier_files().empty() && fs::exists(path / kConfigFile);
    if (fs::is_symlink(staging_) || fs::is_symlink(work()))
      throw InputError("{} is or holds a link that Burnish did not make. Remove it.",
                       staging_.string());
    clear_staging();
    if (finished && !overwrite && !was_publishing()) {
      throw InputError("{} already holds a finished model. Pass --overwrite to replace it.",
                       path.string());
    }
    fs::create_directories(work());
  } catch (...) {
    remove_if_empty();
    throw;
  }
}

OutputFolder::~OutputFolder() {
  clear_staging();
  remove_if_empty();
}

fs::path OutputFolder::work() const { return staging_ / kWorkFolder; }

bool OutputFolder::was_publishing() const { return fs::exists(work() / kPublishingMark); }

void OutputFolder::clear_staging() const {
  std::error_code ignored;
  for (fs::directory_iterator entry(staging_, ignored); entry != fs::end(entry);
       entry.increment(ignored)) {
    if (entry->path().filename() != kWorkFolder) fs::remove_all(entry->path(), ignored);
  }
}

void OutputFolder::remove_if_empty() const {
  if (lock_) {
    ::rmdir(work().c_str());
    ::rmdir(staging_.c_str());
  }
  for (const fs::path& folder : created_) ::rmdir(folder.c_str());
}

std::vector<fs::path> OutputFolder::earlier_files() const {
  const std::set<fs::path> ours = manifest_files(path_);
  std::vector<fs::path> files = files_under(path_);
  std::vector<std::string> foreign;
  for (const fs::path& file : files) {
    if (!ours.contains(file)) foreign.push_back(file);
  }
  if (!foreign.empty()) {
    throw InputError(
        "{} holds files that Burnish did not write: {}. These are never replaced; "
        "move them, or name a new or empty folder.",
        path_.string(), list_of(foreign, 5));
  }
  return files;
}

int64_t OutputFolder::room() const {
  uintmax_t bytes = fs::space(path_).available;
  std::vector<fs::path> folders = checkpoints();
  folders.push_back(work());
  for (const fs::path& folder : folders) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder))
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
  }
  return static_cast<int64_t>(bytes);
}

void OutputFolder::require_space(int64_t bytes) const {
  const int64_t available = room();
  if (available < bytes) {
    throw MachineError("{} needs {}, but its disk has {} free. Make room, or write elsewhere.",
                       path_.string(), byte_size(bytes), byte_size(available));
  }
}

std::vector<fs::path> OutputFolder::checkpoints() const {
  std::vector<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_)) {
    if (entry.is_directory() && is_checkpoint(entry.path())) folders.push_back(entry.path());
  }
  return folders;
}

fs::path OutputFolder::keep_checkpoint(const fs::path& draft, const std::string& name,
                                       const std::vector<fs::path>& older) const {
  fs::path kept = path_ / name;
  File::open_folder(draft).sync();
  if (is_checkpoint(kept)) discard(kept);
  fs::rename(draft, kept);
  lock_->sync();
  for (const fs::path& folder : older) {
    if (folder != kept) discard(folder);
  }
  return kept;
}

void OutputFolder::drop_checkpoints() const {
  for (const fs::path& folder : checkpoints()) discard(folder);
}

// It is moved away first, so that a crash leaves no half of it behind.
void OutputFolder::discard(const fs::path& folder) const {
  fs::rename(folder, staging_ / ".discarded");
  fs::remove_all(staging_ / ".discarded");
}

bool OutputFolder::has_links() const {
  const fs::path first = staging_ / ".first";
  const fs::path second = staging_ / ".second";
  File::create(first);
  std::error_code no_links;
  fs::create_hard_link(first, second, no_links);
  for (const fs::path& path : {first, second}) fs::remove(path);
  return !no_links;
}

void OutputFolder::stage(const fs::path& folder) const {
  for (const fs::path& file : files_under(folder)) {
    std::error_code no_links;
    fs::create_hard_link(folder / file, staging_ / file, no_links);
    if (!no_links) continue;
    fs::copy_file(folder / file, staging_ / file);
    File::open(staging_ / file).sync();
  }
}

// At every moment the manifest in place lists every file of ours in place, so the next job can
// clear up after a crash at any step.
void OutputFolder::publish(const Json& config, const Json& settings) {
  const std::vector<fs::path> staged = files_under(staging_);
  std::vector<std::string> names(staged.begin(), staged.end());
  names.emplace_back(kConfigFile);
  const Json manifest = Json::object({{"format_version", kManifestVersion},
                                      {"burnish_version", std::string(version())},
                                      {"settings", settings},
                                      {"files", Json::array_of(names)}});
  write_text(staging_ / kManifestFile, manifest.dump(2) + "\n");
  const fs::path pending_config = staging_ / ".config.pending";
  write_text(pending_config, config.dump(2) + "\n");

  if (!was_publishing()) write_text(work() / kPublishingMark, "");

  // A file that someone added while the job ran stays, and is no reason to lose the job.
  const std::set<fs::path> earlier = manifest_files(path_);
  if (earlier.contains(kConfigFile)) fs::remove(path_ / kConfigFile);
  lock_->sync();
  for (const fs::path& file : files_under(path_)) {
    if (earlier.contains(file) && file != kManifestFile) remove_file(path_, file);
  }
  fs::rename(staging_ / kManifestFile, path_ / kManifestFile);
  for (const fs::path& file : staged) {
    fs::create_directories((path_ / file).parent_path());
    fs::rename(staging_ / file, path_ / file);
  }
  lock_->sync();
  fs::rename(pending_config, path_ / kConfigFile);
  lock_->sync();
  discard(work());
}

}  // namespace burnish
