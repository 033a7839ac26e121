#include "pipeline/output/output.h"

#include "base/error.h"
#include "burnish/version.h"
#include "data/fingerprint.h"
#include "io/checksum.h"
#include "io/model_files.h"
#include "pipeline/output/byte_shares.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/report/report.h"
#include "runtimes/inference_runtime.h"

namespace burnish {
namespace {

// The source's weights, and any file that says how they were quantized or trained.
std::vector<std::string> replaced_files(const Source& source, bool has_recipe) {
  std::vector<std::string> files = source.checkpoint().files();
  if (has_recipe) files.emplace_back(kRecipeFile);
  if (source.weights->quantized().empty()) return files;
  for (const Dialect* dialect : all_dialects()) files.emplace_back(dialect->side_file);
  return files;
}

// Every rank has the sums of the parts that it wrote.
Checksums checksums_of_weights(Job& job, const Checkpoint& written) {
  const std::vector<std::string> names = written.files();
  std::vector<uint64_t> sums;
  for (const std::string& name : names)
    sums.push_back(sum_of(job.journal.state().finished_files.at(name)));
  sums = job.ranks.totals(sums);
  Checksums checksums;
  for (size_t i = 0; i < names.size(); ++i) {
    checksums[names[i]] =
        checksum_of_weights(File::open(written.folder() / names[i]).size(), sums[i]);
  }
  return checksums;
}

// The names of a user's own files stay out of the report, which is uploaded with the model.
std::vector<std::string> reportable(std::vector<std::string> left_out) {
  std::erase_if(left_out, [](const std::string& name) {
    return kind_of_file(name) != FileKind::kWeights &&
           !matches_any(
               {"model.*", "tf_model.*", "flax_model.*", "onnx/", "openvino/", "original/"}, name);
  });
  return left_out;
}

}  // namespace

Output::Output(Job& job, const Source& source, const fs::path& path, bool overwrite,
               const std::string& recipe)
    : job_(job),
      source_(source),
      path_(path),
      overwrite_(overwrite),
      side_files_(source.checkpoint().folder(), replaced_files(source, !recipe.empty())) {
  const Checkpoint& checkpoint = source.checkpoint();
  protect(checkpoint);
  if (const std::optional<fs::path>& adapter = checkpoint.adapter_folder();
      adapter && !fs::equivalent(*adapter, checkpoint.folder()) && side_files_.overlay(*adapter)) {
    job.log.note(
        "The output has the adapter's own tokenizer files and configs, in place of its base's.");
  }
  if (const fs::path& given = job.companion.processor_folder();
      !given.empty() && side_files_.overlay(given)) {
    job.log.note("The output has the tokenizer that was given, and not the model's own.");
  }
  if (!recipe.empty()) side_files_.add(kRecipeFile, Redactor().redact(recipe));
  std::string staging;
  if (job.ranks.is_first()) {
    OutputFolder::Options options{.overwrite = overwrite};
    if (job.companion.runs_in_script())
      options.script_tokenizer = side_files_.source_of("tokenizer.json");
    staging = folder_.emplace(path, side_files_.checksums(), options, job.log).staging();
  }
  job.ranks.broadcast_list(staging);
  staging_ = staging;
  if (!fs::is_directory(staging_))
    throw InputError("This rank does not see {}. Write to a folder that all the machines share.",
                     path.string());
  side_files_.report(job.log);
  if (!redact_config(checkpoint.config()).equals(checkpoint.config()))
    job.log.note("{}", redaction_note(kConfigFile));
  if (!recipe.empty() && fs::exists(checkpoint.folder() / kRecipeFile)) {
    job.log.note("The output's {} is this job's. The source's own stays with the source.",
                 kRecipeFile);
  }
}

void Output::protect(const Checkpoint& model) const {
  OutputFolder::require_apart(path_, model.folder());
  if (model.adapter_folder()) OutputFolder::require_distinct(path_, *model.adapter_folder());
  if (std::error_code absent;
      fs::equivalent(model.folder() / "..", CheckpointFolders::beside(path_), absent)) {
    throw InputError(
        "{} is the training state of the output {}, which this job may replace. Choose another "
        "output folder.",
        model.folder().string(), path_.string());
  }
}

void Output::require_space(int64_t bytes, int64_t cache_bytes) {
  if (folder_) {
    folder_->require_space(bytes + side_files_.bytes());
    saves_cache_ =
        job_.works_on_host() && folder_->room() >= bytes + side_files_.bytes() + cache_bytes;
  }
  job_.ranks.broadcast_value(saves_cache_);
}

std::vector<fs::path> Output::foreign_checkpoints() const {
  std::vector<fs::path> folders =
      folder_ ? folder_->checkpoints().inside() : std::vector<fs::path>();
  std::erase_if(folders, [&](const fs::path& folder) {
    const std::string name = folder.filename();
    return std::count(checkpoint_prefixes_.begin(), checkpoint_prefixes_.end(),
                      name.substr(0, name.rfind('-') + 1)) > 0;
  });
  return folders;
}

void Output::run_resumable(Json::Members identity, const std::function<void()>& work) {
  if (const std::vector<fs::path> others = foreign_checkpoints(); !others.empty() && !overwrite_) {
    throw InputError(
        "{} is the unfinished work of another job. Repeat that job's command to resume it, "
        "or pass --overwrite to start again.",
        others[0].string());
  }
  identity.insert(identity.end(),
                  {{"the model's config", fingerprint(source_.checkpoint().config().dump())},
                   {"--device", job_.device},
                   {"--tp", job_.ranks.count()}});
  job_.journal.run_resumable(
      {folder_ ? &*folder_ : nullptr, Json::object(identity), overwrite_, saves_cache_}, [&] {
        copy_side_files(staging_);
        work();
      });
}

std::vector<RuntimeSupport> Output::publish(const Source& written, const Json& settings,
                                            const CommandLine& command,
                                            const Json::Members& findings) {
  const std::vector<std::string> warnings = job_.gather_warnings();
  const Checksums checksums = checksums_of_weights(job_, written.checkpoint());
  Source published = written;
  published.is_sentence_model = source_.is_sentence_model;
  std::vector<RuntimeSupport> runtimes = runtime_support(published);
  job_.ranks.wait();
  if (!folder_) return runtimes;
  Redactor redactor = command.redactor;
  redactor.hide_path(source_.checkpoint().folder());
  if (path_.has_parent_path()) redactor.hide(path_, "OUT");
  Json::Members members = command.members;
  members.insert(members.end(), findings.begin(), findings.end());
  members.insert(members.end(),
                 {{"warnings", redactor.redact_strings(Json::texts(warnings))},
                  {"runtimes", json_of(runtimes)},
                  {"format_version", kReportVersion},
                  {"burnish_version", std::string(version())},
                  {"files_left_out", Json::texts(reportable(side_files_.left_out()))},
                  {"bytes", compare_bytes(source_, written)}});
  const Json report = Json::object(members);
  add_file(kReportFile, report.dump(2) + "\n");
  add_file(kReportPage, report_page(report));
  add_file(kCardFile, model_card(report));
  index_weights(written.checkpoint());
  for (const fs::path& folder : foreign_checkpoints()) folder_->checkpoints().discard(folder);
  folder_->stage(written.checkpoint().folder());
  folder_->publish(redact_config(written.checkpoint().config()), {checksums, settings});
  return runtimes;
}

// Without an index, vLLM would take a head's own safetensors file for a part of the main weights.
void Output::index_weights(const Checkpoint& written) const {
  const auto is_head = [](const std::string& name) {
    return name.ends_with(".safetensors") && name.find('/') == std::string::npos;
  };
  if (written.files().size() > 1 || std::ranges::none_of(side_files_.names(), is_head)) return;
  const TensorFileReader file(written.folder() / kWeightsFile);
  Json::Members places;
  int64_t bytes = 0;
  for (const auto& [name, tensor] : file.tensors()) {
    places.emplace_back(name, kWeightsFile);
    bytes += tensor.bytes();
  }
  const Json index = Json::object(
      {{"metadata", Json::object({{"total_size", bytes}})}, {"weight_map", Json::object(places)}});
  add_file(kIndexFile, index.dump(2) + "\n");
}

bool Output::add_file(const std::string& name, const std::string& text) const {
  if (!folder_) return false;
  const bool replaces = fs::remove(staging_ / name);
  write_text(staging_ / name, text);
  return replaces;
}

void Output::replace_recipe(const std::string& text) const { add_file(kRecipeFile, text); }

void Output::copy_side_files(const fs::path& destination) const {
  if (folder_) side_files_.copy_to(destination);
}

fs::path Output::scratch(const std::string& name) const {
  fs::path path = staging_ / ("." + name);
  if (folder_) fs::create_directory(path);
  return path;
}

Json::Members::value_type identity_of(Context& context, const Checkpoint& source, bool read_first) {
  if (!read_first) return {"the weights, or the times of their files", source.stamp()};
  context.log.begin("checking the source");
  return {"the weights", check_values(context, source)};
}

}  // namespace burnish
