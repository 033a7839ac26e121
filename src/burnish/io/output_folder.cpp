#include "io/output_folder.h"

#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "io/checkpoint.h"
#include "io/work_folder.h"

namespace burnish {
namespace {

constexpr const char* kPublishingMark = "publishing";
constexpr const char* kTrash = ".discarded";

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

void OutputFolder::require_free(const fs::path& path, bool overwrite) {
  if (fs::exists(path) && !fs::is_directory(path))
    throw InputError("The output {} is a file. Name a new or empty folder.", path.string());
  if (!overwrite && fs::exists(path / kManifestFile) && fs::exists(path / kConfigFile) &&
      !fs::exists(path / kStagingFolder / kWorkFolder / kPublishingMark)) {
    throw InputError("{} already holds a finished model. Pass --overwrite to replace it.",
                     path.string());
  }
}

void OutputFolder::require_distinct(const fs::path& output, const fs::path& source) {
  if (std::error_code absent; fs::equivalent(fs::weakly_canonical(output), source, absent))
    require_apart(output, source);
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

OutputFolder::OutputFolder(const fs::path& path, Checksums incoming, const Options& options,
                           Log& log)
    : path_(path),
      staging_(path / kStagingFolder),
      log_(log),
      user_files_(path, options.script_tokenizer),
      checkpoints_(path, staging_ / kTrash, log) {
  require_free(path, /*overwrite=*/true);
  for (fs::path folder = fs::absolute(path); !fs::exists(fs::symlink_status(folder));
       folder = folder.parent_path()) {
    created_.push_back(folder);
  }
  try {
    fs::create_directories(path);
    File folder = File::open_folder(path);
    if (!folder.try_lock()) {
      throw InputError("Another job is writing to {}. Wait for it, or choose another folder.",
                       path.string());
    }
    lock_ = std::move(folder);
    if (fs::is_symlink(staging_) || fs::is_symlink(work()))
      throw InputError("{} is or contains a symbolic link that Burnish did not make. Remove it.",
                       staging_.string());
    clear_staging();
    require_free(path, options.overwrite);
    for (const char* name : {kReportFile, kReportPage, kCardFile}) incoming.emplace(name, "");
    user_files_.sort(incoming);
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

bool OutputFolder::has_unfinished_work() const {
  return !fs::is_empty(work()) && !was_publishing();
}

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

int64_t OutputFolder::room() const {
  uintmax_t bytes = fs::space(path_).available;
  std::vector<fs::path> folders = checkpoints_.inside();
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

bool OutputFolder::supports_hard_links() const {
  const fs::path first = staging_ / ".first";
  const fs::path second = staging_ / ".second";
  File::create(first);
  std::error_code no_links;
  fs::create_hard_link(first, second, no_links);
  for (const fs::path& path : {first, second}) fs::remove(path);
  return !no_links;
}

void OutputFolder::stage(const fs::path& folder) const {
  for (const std::string& file : files_below(folder)) {
    std::error_code no_links;
    fs::create_hard_link(folder / file, staging_ / file, no_links);
    if (!no_links) continue;
    fs::copy_file(folder / file, staging_ / file);
    File::open(staging_ / file).sync();
  }
}

// At every step, the output's manifest lists every file that Burnish has put in the output, so the
// next job can clean up after a crash at any point.
void OutputFolder::publish(const Json& config, Manifest manifest) {
  std::vector<std::string> staged = files_below(staging_);
  std::erase_if(staged, [](const std::string& name) { return name.starts_with(kWorkFolder); });
  for (const std::string& name : staged) {
    if (manifest.files[name].empty()) manifest.files[name] = checksum_of_file(staging_ / name);
  }
  const std::string config_text = config.dump(2) + "\n";
  manifest.files[kConfigFile] = checksum_of_text(config_text);
  // The user may have added or changed files while the job ran.
  const UserFiles::Sorting found = user_files_.sort(manifest.files);
  manifest.write(staging_);
  const fs::path pending_config = staging_ / ".config.pending";
  write_text(pending_config, config_text);

  if (!was_publishing()) write_text(work() / kPublishingMark, "");
  fs::remove(path_ / kConfigFile);
  lock_->sync();
  for (const std::string& name : found.ours) remove_file(path_, name);
  fs::rename(staging_ / kManifestFile, path_ / kManifestFile);
  for (const std::string& name : staged) {
    if (found.skipped.contains(name)) continue;
    fs::create_directories((path_ / name).parent_path());
    fs::rename(staging_ / name, path_ / name);
  }
  lock_->sync();
  fs::rename(pending_config, path_ / kConfigFile);
  lock_->sync();
  remove_whole(work(), staging_ / kTrash);
  if (!found.kept.empty()) {
    log_.note("{} keeps your own {}, in place of the source's.", path_.string(),
              list_of(found.kept));
  }
}

}  // namespace burnish
