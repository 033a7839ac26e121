#include "pipeline/job.h"

#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "base/text.h"
#include "base/threads.h"
#include "model/memory.h"

namespace burnish {
namespace {

constexpr int kMaxThreads = 1024;

// Returns null for the CPU.
std::unique_ptr<Backend> open_device(const std::string& device, int place) {
  if (lower_case(device) == "cpu") return nullptr;
  if (lower_case(device) == "cuda") return make_cuda_backend(place);
  throw InputError("Unknown device \"{}\". Use --device cpu or --device cuda.", device);
}

void connect_devices(Context& context) {
  Ranks& ranks = context.ranks;
  auto [communicator, obstacle] =
      context.backend.link({ranks.own(), std::bind_front(&Ranks::gather, &ranks)});
  if (communicator) context.log.detail("The ranks' GPUs exchange tensors directly.");
  if (!obstacle.empty())
    context.log.note("The ranks exchange tensors through main memory, since {}.", obstacle);
  ranks.set_communicator(std::move(communicator));
}

// `place` is the rank's index among the ranks on this machine.
void run_rank(const Runtime& runtime, int place, int threads, MemoryBudget::Limits memory,
              Ranks& ranks, const std::function<void(Job&)>& work) {
  const std::unique_ptr<Backend> host = make_cpu_backend();
  const std::unique_ptr<Backend> device = open_device(runtime.device, place);
  const std::thread::id own = std::this_thread::get_id();
  try {
    run_with_threads(threads, [&] {
      Job job{Context{device ? *device : *host, *host, lower_case(runtime.device), ranks,
                      ranks.is_first() ? Log(runtime) : Log(), MemoryBudget(memory)},
              own, Companion(runtime.companion)};
      job.log.detail("Running on {}.", job.backend.description());
      if (ranks.count() > 1) connect_devices(job);
      work(job);
      job.backend.wait();
      ranks.wait();  // Other ranks may still be reading the first rank's images.
      if (ranks.count() > 1)
        job.log.detail("Rank 0 sent {} to the other ranks.", byte_size(ranks.bytes_given()));
    });
  } catch (const fs::filesystem_error& error) {
    fail_on_path("use this path", error.path2().empty() ? error.path1() : error.path2(),
                 error.code().value());
  } catch (const std::bad_alloc&) {
    throw MachineError(
        "Out of memory. Lower --memory to keep more activations on disk, or lower --seq-len.");
  }
}

}  // namespace

std::vector<std::string> Job::gather_warnings() {
  for (int rank = 1; rank < ranks.count(); ++rank) {
    std::vector<std::string> theirs = log.warnings();
    ranks.broadcast_lists(theirs, rank);
    for (const std::string& warning : theirs) log.add(LogLevel::kWarning, warning);
  }
  return log.warnings();
}

void run_job(const Runtime& runtime, const std::function<void(Job&)>& work) {
  require_range("--threads", runtime.threads, 0, kMaxThreads);
  require_range("--tp", runtime.ranks, 1, Ranks::kMaxCount);
  require_range("--memory", runtime.memory, 0, INT64_MAX);
  MemoryBudget::Limits memory{runtime.memory > 0 ? runtime.memory : available_memory(),
                              runtime.memory > 0, available_addresses()};
  const auto run = [&](Transport* transport, int place, int threads) {
    Ranks ranks(transport);
    ranks.run([&] { run_rank(runtime, place, threads, memory, ranks, work); });
  };
  if (runtime.ranks == 1) return run(nullptr, 0, runtime.threads);
  if (const Launch launch = find_launch(); launch.count > 1) {
    if (runtime.ranks != launch.count)
      throw InputError("--tp is {}, but the launcher started {} ranks. Make them equal.",
                       runtime.ranks, launch.count);
    const auto share = static_cast<int>(std::thread::hardware_concurrency()) / launch.local_count;
    if (!memory.stated) memory.memory /= launch.local_count;
    return run(&mpi_transport(), launch.local_rank,
               runtime.threads > 0 ? runtime.threads : std::clamp(share, 1, thread_count()));
  }
  memory.sharers = runtime.ranks;
  const int threads =
      std::max((runtime.threads > 0 ? runtime.threads : thread_count()) / runtime.ranks, 1);
  run_on_threads(runtime.ranks, [&](Transport& transport) {
    try {
      run(&transport, transport.own(), threads);
    } catch (...) {
      if (transport.own() == 0) throw;  // The first rank has been told of any other's failure.
    }
  });
}

Runtime on_host(Runtime runtime) {
  if (lower_case(runtime.device) != "cuda") return runtime;
  runtime.device = "cpu";
  Log(runtime).note("This job is as fast as the disk allows, so it does not use the GPU.");
  return runtime;
}

Runtime alone(Runtime runtime) {
  runtime.ranks = 1;
  return runtime;
}

}  // namespace burnish
