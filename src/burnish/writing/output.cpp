#include "writing/output.h"

#include "base/error.h"
#include "base/text.h"
#include "burnish/version.h"
#include "context/fingerprint.h"
#include "report/report.h"
#include "writing/byte_shares.h"
#include "writing/plan_writer.h"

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
    : job_(job),
      source_(source),
      overwrite_(overwrite),
      recipe_(std::move(recipe)),
      side_files_(source.checkpoint().folder(), replaced_files(source, !recipe_.empty())) {
  OutputFolder::require_apart(path, source.checkpoint().folder());
  std::string staging = job.ranks.is_first() ? folder_.emplace(path, overwrite).staging() : "";
  job.ranks.broadcast_list(staging);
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

void Output::require_space(int64_t bytes, int64_t carried) {
  if (folder_) {
    folder_->require_space(bytes + side_files_.bytes);
    carries_ = folder_->room() >= bytes + side_files_.bytes + carried;
  }
  job_.ranks.broadcast_value(carries_);
  if (carries_) return;
  job_.log.warn(
      "The output's disk lacks the {} that it takes to go on from a finished block, so a run that "
      "is stopped will start at the first again.",
      byte_size(carried));
}

std::vector<fs::path> Output::foreign_checkpoints() const {
  std::vector<fs::path> folders = folder_ ? folder_->checkpoints() : std::vector<fs::path>();
  std::erase_if(folders, [&](const fs::path& folder) {
    const std::string name = folder.filename();
    return std::count(checkpoint_prefixes_.begin(), checkpoint_prefixes_.end(),
                      name.substr(0, name.rfind('-') + 1)) > 0;
  });
  return folders;
}

void Output::keep(Json::Members identity, const std::function<void()>& work) {
  if (const std::vector<fs::path> others = foreign_checkpoints(); !others.empty() && !overwrite_) {
    throw InputError(
        "{} is the unfinished work of another job. Repeat that job's command to go on from there, "
        "or pass --overwrite to start again.",
        others[0].string());
  }
  identity.insert(identity.end(),
                  {{"the model's config", fingerprint(source_.checkpoint().config().dump())},
                   {"--device", job_.device},
                   {"--tp", job_.ranks.count()}});
  job_.journal.keep({folder_ ? &*folder_ : nullptr, Json::object(identity), overwrite_, carries_},
                    [&] {
                      copy_side_files(staging_);
                      work();
                    });
}

void Output::publish(const Source& written, const Json& settings, Json::Members findings) {
  findings.emplace_back("warnings", Json::texts(job_.gather_warnings()));
  job_.ranks.wait();
  if (!folder_) return;
  findings.insert(findings.end(), {{"format_version", kReportVersion},
                                   {"burnish_version", std::string(version())},
                                   {"files_left_out", Json::texts(side_files_.left_out)},
                                   {"bytes", compare_bytes(source_, written)}});
  const Json report = Json::object(findings);
  add_file(kReportFile, report.dump(2) + "\n");
  add_file(kReportPage, report_page(report));
  add_file(kCardFile, model_card(report));
  for (const fs::path& folder : foreign_checkpoints()) folder_->discard(folder);
  folder_->stage(written.checkpoint().folder());
  folder_->publish(written.checkpoint().config(), settings);
}

bool Output::add_file(const std::string& name, const std::string& text) const {
  if (!folder_) return false;
  const bool replaces = fs::remove(staging_ / name);
  write_text(staging_ / name, text);
  return replaces;
}

void Output::replace_recipe(const std::string& text) const { add_file(kRecipeFile, text); }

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

Json::Members::value_type identity_of(Job& job, const Checkpoint& source, bool read_first) {
  if (!read_first) return {"the weights, or the times of their files", source.stamp()};
  job.log.begin("checking the source");
  return {"the weights", check_values(job, source)};
}

}  // namespace burnish
