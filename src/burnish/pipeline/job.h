#pragma once

#include <functional>
#include <thread>

#include "data/companion.h"
#include "execution/context.h"
#include "model/model.h"
#include "pipeline/calibration/activation_cache.h"
#include "pipeline/resume/journal.h"

namespace burnish {

/// One rank of a running command: its context, its resume state and its way to the hub.
struct Job : Context {
  std::thread::id thread;  // The one that started this rank.
  Companion companion;     // Only the first rank uses it.
  Journal journal{backend, ranks, log};
  std::optional<ActivationCache> activation_cache;  // During a step that walks blocks.
  bool experts_see_all_tokens = true;

  /// Those of all the ranks. The first also logs the others'.
  std::vector<std::string> gather_warnings();

  /// A folder or, if no such path exists, a hub id, which is downloaded.
  fs::path fetch_model(const std::string& name);
  /// The same with its headers read. A LoRA adapter is merged into the weights as they are read.
  /// The adapter is `adapter`, a folder or hub id, or else the one in the model's own folder.
  Checkpoint open_checkpoint(const std::string& name, const std::string& adapter = "");
  /// The same without a download. For a hub id, every weight reads as zero.
  Checkpoint open_outline(const std::string& name, const std::string& adapter = "");
  /// The same as a model to run.
  Model open_model(const std::string& name, const std::string& adapter = "");
};

/// Runs `work` on each of the runtime's ranks, with its device and threads. The standard library's
/// failures leave as Error.
void run_job(const Runtime& runtime, const std::function<void(Job&)>& work);

/// The same, with the result of the rank that is the caller's own thread.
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

/// For a job that only moves or compares bytes. It needs no device, and says so.
Runtime on_host(Runtime runtime);

/// For a job that ranks do not divide.
Runtime alone(Runtime runtime);

}  // namespace burnish
