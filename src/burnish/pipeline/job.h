#pragma once

#include <functional>
#include <thread>

#include "data/companion.h"
#include "execution/context.h"
#include "model/model.h"
#include "pipeline/calibration/activation_cache.h"
#include "pipeline/resume/journal.h"

namespace burnish {

/// One rank of a running command: its context, its resume state and its access to the hub. Code
/// that needs only the context takes a `Context&`.
struct Job : Context {
  std::thread::id thread;  // The thread that started this rank.
  Companion companion;     // Only the first rank uses it.
  Journal journal{backend, ranks, log};
  std::optional<ActivationCache> activation_cache;  // It is set while a step runs.
  bool experts_see_all_tokens = true;

  /// Returns the warnings of all ranks. The first rank also logs the other ranks' warnings.
  std::vector<std::string> gather_warnings();

  /// Returns the model's folder. If no path `name` exists, it is a hub id, which is downloaded.
  fs::path fetch_model(const std::string& name);
  /// Fetches a model and reads its headers. A LoRA adapter is merged into the weights as they are
  /// read. `adapter` is a folder or a hub id, and defaults to any adapter in the model's folder.
  Checkpoint open_checkpoint(const std::string& name, const std::string& adapter = "");
  /// Like `open_checkpoint`, but downloads only the headers of a hub id. Its weights read as zero.
  Checkpoint open_outline(const std::string& name, const std::string& adapter = "");
  /// Like `open_checkpoint`, but returns a model that can be run.
  Model open_model(const std::string& name, const std::string& adapter = "");
};

/// Runs `work` on each of the runtime's ranks, with its device and threads. File system and
/// allocation failures are thrown as Error.
void run_job(const Runtime& runtime, const std::function<void(Job&)>& work);

/// Like `run_job`, but returns the result of the rank that runs on the caller's thread.
template <typename Work>
auto result_of_job(const Runtime& runtime, Work work) {
  std::invoke_result_t<Work, Job&> result;
  run_job(runtime, [&, caller = std::this_thread::get_id()](Job& job) {
    auto own = work(job);
    if constexpr (requires { own.warnings; }) own.warnings = job.gather_warnings();
    if (job.thread == caller) result = std::move(own);
  });
  return result;
}

/// Selects the CPU, with a note, for a job that only moves or compares bytes.
Runtime on_host(Runtime runtime);

/// Selects a single rank, for a job that cannot be divided.
Runtime alone(Runtime runtime);

}  // namespace burnish
