#include "io/checkpoint_folders.h"

#include <unistd.h>

#include <algorithm>

#include "io/manifest.h"
#include "io/model_files.h"

namespace burnish {
namespace {

// A copy under another name, such as "checkpoint-best", belongs to the user and does not count.
bool is_checkpoint(const fs::path& path) {
  std::string name = path.filename();
  const bool ends_in_step = matches_any({"*[0-9]"}, name);
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return ends_in_step &&
         (name == kCheckpointPrefix || name == kStageCheckpointPrefix + std::string("-")) &&
         !fs::is_symlink(path) && fs::exists(path / kTrainingStateFile);
}

std::vector<fs::path> checkpoints_in(const fs::path& folder) {
  std::vector<fs::path> found;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (is_checkpoint(entry.path())) found.push_back(entry.path());
  }
  return found;
}

// Safetensors files get an empty checksum here, because they are verified when training resumes.
Checksums small_files_of(const fs::path& checkpoint) {
  Checksums files;
  for (const std::string& name : files_below(checkpoint)) {
    const fs::path path = checkpoint / name;
    if (name == kManifestFile || path.filename() == ".DS_Store") continue;
    const bool reads = !name.ends_with(".safetensors") && fs::is_regular_file(path);
    files[name] = reads ? checksum_of_file(path) : "";
  }
  return files;
}

bool has_user_files(const fs::path& checkpoint) {
  const Checksums written = Manifest::read(checkpoint).files;
  return std::ranges::any_of(small_files_of(checkpoint), [&](const auto& entry) {
    // Checkpoints from release 0.1.0 have no manifest. Their state file was written last, so any
    // newer file is the user's.
    if (written.empty())
      return fs::is_symlink(checkpoint / entry.first) ||
             is_newer(checkpoint / entry.first, checkpoint / kTrainingStateFile);
    return !written.contains(entry.first) || written.at(entry.first) != entry.second;
  });
}

}  // namespace

fs::path CheckpointFolders::beside(const fs::path& output) {
  return (fs::weakly_canonical(fs::absolute(output)) / "").parent_path() += ".training-state";
}

// The second location is the fallback for an output that is a mount point or whose parent is not
// writable. huggingface_hub never uploads files from there.
std::vector<fs::path> CheckpointFolders::places_outside() const {
  std::vector<fs::path> places = {beside(output_), output_ / ".cache/huggingface/burnish"};
  if (fs::is_symlink(output_ / ".cache") || fs::is_symlink(output_ / ".cache/huggingface"))
    places.pop_back();
  std::erase_if(places, [](const fs::path& place) { return fs::is_symlink(place); });
  return places;
}

std::vector<fs::path> CheckpointFolders::inside() const { return checkpoints_in(output_); }

std::vector<fs::path> CheckpointFolders::outside() const {
  std::vector<fs::path> found;
  for (const fs::path& place : places_outside())
    std::ranges::move(checkpoints_in(place), std::back_inserter(found));
  return found;
}

fs::path CheckpointFolders::keep(const fs::path& draft, const std::string& name,
                                 const std::vector<fs::path>& older) const {
  fs::path kept = output_ / name;
  Manifest{small_files_of(draft)}.write(draft);
  File::open_folder(draft).sync();
  if (is_checkpoint(kept)) discard(kept);
  fs::rename(draft, kept);
  File::open_folder(output_).sync();
  for (const fs::path& folder : older) {
    if (folder != kept) discard(folder);
  }
  return kept;
}

fs::path CheckpointFolders::move_out_as(const fs::path& checkpoint, const std::string& name) const {
  std::error_code error = std::make_error_code(std::errc::too_many_symbolic_link_levels);
  for (const fs::path& place : places_outside()) {
    fs::path target = place / name;
    for (int copy = 2; fs::exists(fs::symlink_status(target)); ++copy)
      target = place / fmt::format("{}-{}", name, copy);
    fs::create_directories(place, error);
    if (!error) fs::rename(checkpoint, target, error);
    if (!error) {
      File::open_folder(place).sync();
      return target;
    }
    ::rmdir(place.c_str());
    if (error == std::errc::no_space_on_device || error == std::errc::io_error) break;
  }
  fail_on_path("move", checkpoint, error.value());
}

fs::path CheckpointFolders::move_out(const fs::path& checkpoint) const {
  if (!fs::equivalent(checkpoint.parent_path(), output_)) return checkpoint;
  for (const fs::path& earlier : outside()) discard(earlier);
  return move_out_as(checkpoint, checkpoint.filename());
}

void CheckpointFolders::discard(const fs::path& checkpoint) const {
  if (has_user_files(checkpoint)) {
    const fs::path kept = move_out_as(checkpoint, checkpoint.filename().string() + "-edited");
    log_.note("{} has files that Burnish did not write, so it is kept as {}.", checkpoint.string(),
              kept.string());
  } else {
    remove_whole(checkpoint, trash_);
    if (!fs::equivalent(checkpoint.parent_path(), output_))
      ::rmdir(checkpoint.parent_path().c_str());
  }
}

void remove_whole(const fs::path& folder, const fs::path& trash) {
  fs::rename(folder, trash);
  fs::remove_all(trash);
}

}  // namespace burnish
