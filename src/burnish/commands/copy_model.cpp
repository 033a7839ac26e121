#include "commands/copy_model.h"

#include "base/error.h"
#include "io/model_files.h"
#include "io/redaction.h"
#include "pipeline/output/output.h"

namespace burnish {
namespace {

constexpr const char* kGenerationConfig = "generation_config.json";

Json edited(Json config, const Json& entries) {
  for (const auto& [key, value] : entries.or_else(Json::object({})).members()) {
    const bool nested = value.is_object() && key.ends_with("_config") && config[key].is_object();
    config = config.with(key, nested ? edited(config[key], value) : value);
  }
  return redact_config(config);
}

Json vocabulary_size(const fs::path& folder) {
  if (!fs::exists(folder / kConfigFile)) return {};
  const Json config = read_config(folder / kConfigFile);
  return config["text_config"]["vocab_size"].or_else(config["vocab_size"]);
}

// The copy includes the files that a job wrote beside the weights, such as its report.
std::set<std::string> written_files(const Checkpoint& model, const Manifest& manifest,
                                    const Checksums& side_files) {
  const std::vector<std::string> weights = model.files();
  std::set<std::string> names(weights.begin(), weights.end());
  names.insert(kIndexFile);
  for (const auto& entry : manifest.files) names.insert(entry.first);
  std::erase_if(names, [&](const std::string& name) {
    return name == kConfigFile || side_files.contains(name) || !fs::exists(model.folder() / name);
  });
  return names;
}

}  // namespace

void copy_model(const fs::path& model, const fs::path& output, const std::string& edits,
                const Runtime& runtime) {
  run_job(runtime, [&](Job& job) {
    const Json entries = Json::parse(edits, "The model's config");
    const Checkpoint source(model);
    const Manifest manifest = Manifest::read(model);
    SideFiles side_files(model, source.files());
    if (const Json changed = entries[kGenerationConfig]; !changed.is_empty()) {
      const fs::path path = model / kGenerationConfig;
      const Json own = fs::exists(path) ? read_config(path) : Json::object({});
      side_files.add(kGenerationConfig, edited(own, changed).dump(2) + "\n");
    }
    const Checksums checksums = side_files.checksums();
    const std::set<std::string> names = written_files(source, manifest, checksums);
    OutputFolder folder(
        output, checksums,
        {.overwrite = true, .script_tokenizer = side_files.source_of("tokenizer.json")}, job.log);
    if (folder.has_unfinished_work()) {
      throw InputError(
          "{} holds the unfinished work of another job. Finish that job, delete {}, or name "
          "another folder.",
          output.string(), folder.staging().string());
    }
    folder.require_space(source.file_bytes() + side_files.bytes());
    side_files.copy_to(folder.staging());
    Manifest copy{.settings = manifest.settings};
    // Saving a model onto itself must not record the user's files in it as Burnish's.
    for (const std::string& name : side_files.names()) {
      if (!fs::equivalent(model, output) || name == kGenerationConfig) continue;
      if (manifest.files.contains(name)) {
        copy.files[name] = manifest.files.at(name);
      } else {
        fs::remove(folder.staging() / name);
      }
    }
    for (const std::string& name : names) {
      copy_file_to(model / name, folder.staging() / name);
      if (name.ends_with(".safetensors") && manifest.files.contains(name))
        copy.files[name] = manifest.files.at(name);
    }
    folder.publish(edited(source.config(), entries[kConfigFile]), copy);
  });
}

void require_writable(const std::string& model, const std::string& adapter, const fs::path& output,
                      const Runtime& runtime) {
  run_job(runtime, [&](Job& job) {
    const Source source(job.open_checkpoint(model, adapter));
    const Output trial(job, source, output, /*overwrite=*/true);
  });
}

void require_not_source(const fs::path& output, const fs::path& source, const Runtime& runtime) {
  run_job(runtime, [&](Job& /*job*/) { OutputFolder::require_distinct(output, source); });
}

void copy_side_files(const std::string& model, const std::string& revision, const fs::path& folder,
                     const Runtime& runtime) {
  run_job(runtime, [&](Job& job) {
    std::vector<std::string> weights = other_weight_patterns();
    weights.emplace_back("*.safetensors");
    const fs::path source =
        fs::is_directory(model)
            ? fs::path(model)
            : job.companion.download(model, weights, /*show_progress=*/false, revision);
    std::vector<std::string> own_weights;
    std::ranges::copy_if(list_weight_files(source), std::back_inserter(own_weights),
                         [](const auto& name) { return kind_of_file(name) != FileKind::kHead; });
    SideFiles side_files(source, own_weights);
    if (const Json before = vocabulary_size(source), now = vocabulary_size(folder);
        !before.is_null() && !now.is_null() && !before.equals(now)) {
      side_files.drop_tokenizer();
      job.log.note(
          "The loaded model's vocabulary was resized, so the tokenizer of {} is not used. Pass "
          "`tokenizer`, or save it into the output afterwards.",
          model);
    }
    side_files.report(job.log);
    side_files.copy_to(folder);
  });
}

fs::path download_model(const std::string& hub_id, const std::string& revision,
                        const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) {
    return job.companion.download(hub_id, other_weight_patterns(), job.log.shows_progress(),
                                  revision);
  });
}

}  // namespace burnish
