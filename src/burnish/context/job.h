#pragma once

#include <functional>
#include <thread>

#include "base/log.h"
#include "context/journal.h"
#include "context/memory_budget.h"
#include "context/shelf.h"
#include "data/companion.h"
#include "nn/model.h"

namespace burnish {

/// What every job works with.
struct Job {
  Backend& backend;
  Backend& host;       // For work that only moves or checks bytes, which a device would slow down.
  std::string device;  // As --device names it.
  Ranks& ranks;
  std::thread::id thread;  // That started this rank.
  Log log;  // Only the first rank's reaches the caller, and only that one uses the companion.
  Companion companion;
  MemoryBudget memory;
  Journal journal{backend, ranks, log};
  std::optional<Shelf> shelf;  // During a step that walks blocks.
  bool experts_see_all_tokens = true;

  /// Whether the host's memory holds what is being worked on.
  [[nodiscard]] bool works_on_host() const { return &backend == &host; }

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

inline Companion::Reader reader_of(const Model& model) {
  return {model.checkpoint().tokenizer_folder(), model.spec().tower != nullptr};
}

/// Only the rough shape, to spare a mistyped path the wait; the hub's client has the exact rule.
bool could_be_hub_id(const std::string& name);

/// For a job that only moves or compares bytes. It needs no device, and says so.
Runtime on_host(Runtime runtime);

/// For a job that ranks do not divide.
Runtime alone(Runtime runtime);

/// Throws InputError unless an option's value lies in [min, max].
void require_range(const char* option, int64_t value, int64_t min, int64_t max = 1 << 30);

}  // namespace burnish
