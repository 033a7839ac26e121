#include "jobs/job.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "base/threads.h"
#include "checkpoint/side_files.h"
#include "families/family.h"

namespace burnish {
namespace {

constexpr int kMaxThreads = 1024;

// Only the rough shape, to spare a mistyped path the wait; the hub's client has the exact rule.
bool could_be_hub_id(const std::string& name) {
  return !name.empty() && name.find_first_of("./~") != 0 && name.back() != '/' &&
         std::count(name.begin(), name.end(), '/') <= 1;
}

// Null for the processor.
std::unique_ptr<Backend> open_device(const std::string& device) {
  if (lower_case(device) == "cpu") return nullptr;
  if (lower_case(device) == "cuda") return make_cuda_backend();
  throw InputError("Unknown device \"{}\". Use --device cpu or --device cuda.", device);
}

Checkpoint open(const std::string& name, const std::function<fs::path()>& fetch) {
  if (fs::is_directory(name)) return Checkpoint(name);
  if (fs::exists(name)) {
    throw InputError("{} is a file. Give the model's folder, which holds its {}.", name,
                     kConfigFile);
  }
  if (!could_be_hub_id(name)) {
    throw InputError("\"{}\" is neither an existing folder nor a hub id such as \"org/name\".",
                     name);
  }
  fs::path folder;
  try {
    folder = fetch();
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("There is no folder \"{}\", and it failed as a hub id: {}", name,
                            error.what()));
  }
  return Checkpoint(folder);
}

}  // namespace

Checkpoint Job::open_checkpoint(const std::string& name) {
  return open(name, [&] {
    log.note("Fetching {} from the Hugging Face hub, unless it is in the cache.", name);
    return companion.download(name, other_weight_patterns(), log.shows_progress());
  });
}

Checkpoint Job::open_outline(const std::string& name) {
  return open(name, [&] {
    log.note("Fetching the headers of {} from the Hugging Face hub.", name);
    return companion.outline(name, other_weight_patterns(), outlines.emplace().path());
  });
}

Model Job::open_model(const std::string& name) { return as_model(open_checkpoint(name)); }

void run_job(const Runtime& runtime, const std::function<void(Job&)>& work) {
  require_range("--threads", runtime.threads, 0, kMaxThreads);
  const std::unique_ptr<Backend> host = make_cpu_backend();
  const std::unique_ptr<Backend> device = open_device(runtime.device);
  try {
    run_with_threads(runtime.threads, [&] {
      Job job{device ? *device : *host, *host, Log(runtime)};
      job.log.detail("Running on {}.", job.backend.description());
      work(job);
    });
  } catch (const fs::filesystem_error& error) {
    fail_on_path("use this path", error.path2().empty() ? error.path1() : error.path2(),
                 error.code().value());
  } catch (const std::bad_alloc&) {
    throw MachineError("Out of memory. Fewer --samples or a shorter --seq-len need less.");
  }
}

void run_host_job(const Runtime& runtime, const std::function<void(Job&)>& work) {
  Runtime on_host = runtime;
  if (lower_case(runtime.device) == "cuda") on_host.device = "cpu";
  run_job(on_host, [&](Job& job) {
    if (on_host.device != runtime.device) {
      job.log.note("This job is as fast as the disk allows, so it does not use the GPU.");
    }
    work(job);
  });
}

void require_range(const char* option, int64_t value, int64_t min, int64_t max) {
  if (value < min || value > max) {
    throw InputError("{} is {}; expected a number from {} to {}.", option, value, min, max);
  }
}

}  // namespace burnish
