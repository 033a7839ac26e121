// How a job finds, fetches and opens a model.

#include "base/error.h"
#include "checkpoint/model_files.h"
#include "context/job.h"
#include "context/memory.h"
#include "families/family.h"

namespace burnish {
namespace {

fs::path locate(Ranks& ranks, const std::string& name, const std::function<fs::path()>& fetch) {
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
    if (ranks.is_first()) folder = fetch();
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("There is no folder \"{}\", and it failed as a hub id: {}", name,
                            error.what()));
  }
  ranks.broadcast_list(folder);
  return folder;
}

Checkpoint open(Job& job, const fs::path& folder, const std::string& adapter) {
  if (!adapter.empty()) throw InputError("--adapter: this build cannot merge adapters.");
  Checkpoint checkpoint(folder);
  job.memory.set_aside(memory::headers(checkpoint));
  return checkpoint;
}

}  // namespace

fs::path Job::fetch_model(const std::string& name) {
  return locate(ranks, name, [&] {
    log.note("Fetching {} from the Hugging Face hub, unless it is in the cache.", name);
    return companion.download(name, other_weight_patterns(), log.shows_progress());
  });
}

Checkpoint Job::open_checkpoint(const std::string& name, const std::string& adapter) {
  return open(*this, fetch_model(name), adapter);
}

Checkpoint Job::open_outline(const std::string& name, const std::string& adapter) {
  const auto fetch = [&] {
    log.note("Fetching the headers of {} from the Hugging Face hub.", name);
    return companion.outline(name, other_weight_patterns());
  };
  return open(*this, locate(ranks, name, fetch), adapter);
}

Model Job::open_model(const std::string& name, const std::string& adapter) {
  return as_model(open_checkpoint(name, adapter));
}

}  // namespace burnish
