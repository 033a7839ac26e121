// How a job finds, fetches and opens a model.

#include "base/error.h"
#include "base/text.h"
#include "io/manifest.h"
#include "io/mistral_files.h"
#include "io/model_files.h"
#include "io/side_files.h"
#include "model/adapters/merge.h"
#include "model/families/heads.h"
#include "model/memory.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

// With `outline`, only the configs and headers are fetched. The revision may be empty.
fs::path fetch_from_hub(Job& job, const std::string& name, bool outline,
                        const std::string& revision) {
  const std::string id = revision.empty() ? name : fmt::format("{} at {}", name, revision);
  job.log.note("Fetching {}{} from the Hugging Face hub{}.", outline ? "the headers of " : "", id,
               outline ? "" : ", unless it is in the cache");
  std::vector<std::string> skip = other_weight_patterns();
  const auto fetch = [&] {
    return outline ? job.companion.outline(name, skip, revision)
                   : job.companion.download(name, skip, job.log.shows_progress(), revision);
  };
  fs::path folder = fetch();
  if (!has_only_mistral_config(folder)) return folder;
  // Mistral's own files are usually a second copy of the weights, but here they are the only one.
  std::erase(skip, "consolidated*");
  return fetch();
}

// Returns, on every rank, the folder `name` or the folder that this hub id is downloaded to.
fs::path fetch_folder(Job& job, const std::string& name, bool outline,
                      const std::string& revision = "") {
  if (fs::is_directory(name)) return name;
  if (fs::exists(name)) {
    throw InputError("{} is a file. Give the model's folder, which holds its {}.", name,
                     kConfigFile);
  }
  if (!could_be_hub_id(name)) {
    throw InputError("\"{}\" is neither an existing folder nor a hub id such as \"org/name\".",
                     name);
  }
  std::string folder;
  try {
    if (job.ranks.is_first()) folder = fetch_from_hub(job, name, outline, revision);
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("There is no folder \"{}\", and it failed as a hub id: {}", name,
                            error.what()));
  }
  job.ranks.broadcast_list(folder);
  return folder;
}

// transformers cannot load a tokenizer from Mistral's files alone, so it gets a folder with the
// configs that an output would have.
void prepare_mistral_model(Job& job, Checkpoint& checkpoint) {
  job.log.note("{} is in Mistral's own format, and is read as a Hugging Face \"{}\" model.",
               checkpoint.place(), checkpoint.config()["model_type"].string());
  if (const std::vector<std::string>& unread = checkpoint.unread(); !unread.empty()) {
    job.log.note("Leaving out its scales for an FP8 KV cache: {}.", list_of(unread, 2));
  }
  SideFiles files(checkpoint.folder());
  files.add(kConfigFile, checkpoint.config().dump());
  // Messages about the tokenizer show this folder, so it gets the model's name.
  const fs::path folder =
      job.companion.scratch_folder() / fs::canonical(checkpoint.folder()).filename();
  files.copy_to(folder);
  checkpoint.set_tokenizer_folder(folder);
  if (fs::exists(folder / "tekken.json") && !fs::exists(folder / "tokenizer.json") &&
      !fs::exists(folder / "chat_template.jinja")) {
    job.log.note(
        "It has no chat template. To chat with it or an output of it in vLLM, pass "
        "--tokenizer-mode mistral.");
  }
}

// The first release copied an adapter's config into its output without the adapter's weights.
bool has_leftover_adapter_config(const fs::path& folder) {
  return fs::exists(folder / kManifestFile) && fs::exists(folder / kAdapterConfigFile) &&
         !holds_adapter_weights(folder);
}

bool has_own_adapter(Job& job, const fs::path& folder) {
  if (!has_leftover_adapter_config(folder)) return holds_adapter(folder);
  job.log.warn(
      "The model has an {} but no adapter weights. An earlier release of Burnish wrote it without "
      "merging the adapter, so it lacks that fine-tune. Compress the original model again.",
      kAdapterConfigFile);
  return false;
}

// peft takes a relative path from the working folder. An adapter that was moved together with its
// base has it relative to the adapter's own folder instead.
fs::path fetch_base(Job& job, const Adapter& adapter, const std::string& adapter_name,
                    bool outline) {
  const std::string advice = fmt::format(
      "Give the base model as MODEL, and the adapter with --adapter {}.", shell_word(adapter_name));
  const std::string& name = adapter.config.base_model;
  if (name.empty())
    throw InputError("{} is a LoRA adapter that does not name its base model. {}", adapter_name,
                     advice);
  const std::string problem =
      fmt::format("{} is a LoRA adapter for the base model \"{}\"", adapter_name, name);
  const fs::path nearby = adapter.folder / name;
  const bool is_nearby =
      !fs::is_directory(name) && !could_be_hub_id(name) && fs::is_directory(nearby);
  fs::path folder;
  try {
    folder = is_nearby ? nearby : fetch_folder(job, name, outline, adapter.config.revision);
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("{}, which was not found. {} {}", problem, error.what(), advice));
  }
  if (!holds_base_weights(folder))
    throw InputError("{}, but {} does not hold a model's weights. {}", problem, folder.string(),
                     advice);
  return folder;
}

Checkpoint open(Job& job, const std::string& name, const std::string& adapter_name, bool outline) {
  // An adapter that cannot be merged is refused before its base model is downloaded.
  std::optional<Adapter> adapter;
  if (!adapter_name.empty()) adapter.emplace(fetch_folder(job, adapter_name, outline));
  fs::path folder = fetch_folder(job, name, outline);
  if (!adapter && has_own_adapter(job, folder)) {
    adapter.emplace(folder);
    if (!holds_base_weights(folder)) folder = fetch_base(job, *adapter, name, outline);
  }
  if (adapter && !fs::equivalent(adapter->folder, folder) && has_own_adapter(job, folder)) {
    throw InputError(
        "{} has an adapter of its own, and only one can be merged at a time. Merge that one first "
        "with `burnish convert {} -o MERGED --to dense`, or give a base model without it. Then "
        "pass the other with --adapter.",
        folder.string(), shell_word(folder));
  }

  Checkpoint checkpoint(folder);
  job.memory.set_aside(memory::headers(checkpoint));
  if (is_mistral_folder(folder)) prepare_mistral_model(job, checkpoint);
  if (const std::optional<Json> entry = leftover_quantization(checkpoint)) {
    job.log.note("{} is left over: all the weights are dense, so it is ignored.", entry->place());
  }
  restore_tied_embedding(checkpoint);
  if (!adapter) return checkpoint;
  fs::path tokenizer =
      gather_tokenizer(checkpoint, adapter->folder, [&] { return job.companion.scratch_folder(); });
  if (tokenizer == checkpoint.folder()) tokenizer = checkpoint.tokenizer_folder();
  MergedModel merged = merge_adapter(job.host, checkpoint, *adapter, tokenizer, job.log);
  job.memory.set_aside(merged.memory_bytes);
  return std::move(merged.checkpoint);
}

}  // namespace

fs::path Job::fetch_model(const std::string& name) { return fetch_folder(*this, name, false); }

Checkpoint Job::open_checkpoint(const std::string& name, const std::string& adapter) {
  return open(*this, name, adapter, false);
}

Checkpoint Job::open_outline(const std::string& name, const std::string& adapter) {
  return open(*this, name, adapter, true);
}

Model Job::open_model(const std::string& name, const std::string& adapter) {
  return as_model(open_checkpoint(name, adapter));
}

}  // namespace burnish
