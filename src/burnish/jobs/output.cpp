#include "jobs/output.h"

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr const char* kRecipeFile = "recipe.yaml";

// The weights, and any file that says how they were quantized or trained.
std::vector<std::string> replaced_files(const Source& source, bool has_recipe) {
  std::vector<std::string> files = source.checkpoint().files();
  if (has_recipe) files.emplace_back(kRecipeFile);
  if (source.weights->quantized().empty()) return files;
  for (const Dialect* dialect : all_dialects()) files.emplace_back(dialect->side_file);
  return files;
}

}  // namespace

Output::Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
               std::string recipe)
    : ranks_(job.ranks),
      overwrite_(overwrite),
      recipe_(std::move(recipe)),
      side_files_(source.checkpoint().folder(), replaced_files(source, !recipe_.empty())) {
  OutputFolder::require_apart(path, source.checkpoint().folder());
  std::string staging = ranks_.is_first() ? folder_.emplace(path, overwrite).staging() : "";
  ranks_.broadcast_list(staging);
  staging_ = staging;
  if (!fs::is_directory(staging_))
    throw InputError("This rank does not see {}. Write to a folder that all the machines share.",
                     path.string());
  if (!side_files_.left_out.empty()) {
    job.log.note("Not copying hidden files or the weights in other forms: {}.",
                 list_of(side_files_.left_out, 5));
  }
  if (!recipe_.empty() && fs::exists(source.checkpoint().folder() / kRecipeFile)) {
    job.log.note("The output's {} is this job's. The source's own stays with the source.",
                 kRecipeFile);
  }
}

void Output::require_space(int64_t bytes) const {
  if (folder_) folder_->require_space(bytes + side_files_.bytes);
}

void Output::publish(const Json& config, const Json& settings) {
  ranks_.wait();
  if (folder_) folder_->publish(config, settings);
}

void Output::copy_side_files(const fs::path& destination) const {
  if (!folder_) return;
  side_files_.copy_to(destination);
  if (!recipe_.empty()) write_text(destination / kRecipeFile, recipe_);
}

fs::path Output::scratch(const std::string& name) const {
  fs::path path = staging_ / ("." + name);
  if (folder_) fs::create_directory(path);
  return path;
}

}  // namespace burnish
