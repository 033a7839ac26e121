// MPI is loaded at run time, through the ABI that MPICH shares with Intel MPI, Cray MPI and
// MVAPICH. No build depends on MPI, and every build can use it.

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "execution/transport.h"

namespace burnish {
namespace {

// These are the constants of the MPICH ABI.
constexpr int kWorld = 0x44000000;
constexpr int kByte = 0x4c00010d;
constexpr int kFloat = 0x4c00040a;
constexpr int kSum = 0x58000003;
constexpr int kFunneled = 1;
void* in_place() { return reinterpret_cast<void*>(-1); }  // NOLINT(performance-no-int-to-ptr)

constexpr size_t kMaxCount = 1 << 28;  // MPI takes element counts as int.

int from_environment(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : fallback;
}

void* open_library() {
  for (const char* name : {"libmpich.so.12", "libmpi.so.12"}) {
    if (void* library = ::dlopen(name, RTLD_NOW | RTLD_GLOBAL)) return library;
  }
  throw MachineError(
      "Running under MPI needs MPICH's library: {}. Install `mpich`, or add its folder to "
      "LD_LIBRARY_PATH. Without the launcher, --tp runs the ranks as threads.",
      ::dlerror());
}

// By default, MPI itself ends all the processes if one of its calls fails.
class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int started = 0;
    call("MPI_Initialized", &started);
    finishes_ = started == 0;
    int provided = 0;
    if (finishes_) call("MPI_Init_thread", nullptr, nullptr, kFunneled, &provided);
    call("MPI_Comm_dup", kWorld, &world_);
    call("MPI_Comm_rank", world_, &own_);
    call("MPI_Comm_size", world_, &count_);
  }
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override {
    if (finishes_) call("MPI_Finalize");
  }

  [[nodiscard]] int own() const override { return own_; }
  [[nodiscard]] int count() const override { return count_; }

  void gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    if (const auto size = static_cast<int>(own.size()); own.size() <= kMaxCount)
      return call("MPI_Allgather", own.data(), size, kByte, all.data(), size, kByte, world_);
    std::copy(own.begin(), own.end(), all.data() + own_ * own.size());
    for (int rank = 0; rank < count_; ++rank)
      broadcast(all.subspan(rank * own.size(), own.size()), rank);
  }

  void broadcast(std::span<std::byte> bytes, int from) override {
    in_pieces(bytes,
              [&](void* data, int size) { call("MPI_Bcast", data, size, kByte, from, world_); });
  }

  void sum(std::span<float> values, int to) override {
    in_pieces(values, [&](void* data, int size) {
      if (to == kEveryone)
        return call("MPI_Allreduce", in_place(), data, size, kFloat, kSum, world_);
      std::vector<float> sums(to == own_ ? size : 0);
      call("MPI_Reduce", data, sums.data(), size, kFloat, kSum, to, world_);
      std::copy(sums.begin(), sums.end(), static_cast<float*>(data));
    });
  }

 private:
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name))(arguments...);
  }

  template <typename T, typename Send>
  static void in_pieces(std::span<T> values, Send send) {
    for (size_t first = 0; first < values.size(); first += kMaxCount)
      send(&values[first], static_cast<int>(std::min(kMaxCount, values.size() - first)));
  }

  void* library_ = open_library();
  bool finishes_ = false;
  int world_ = 0;
  int own_ = 0;
  int count_ = 1;
};

}  // namespace

Launch find_launch() {
  if (from_environment("OMPI_COMM_WORLD_SIZE", 1) > 1) {
    throw InputError(
        "This is Open MPI's launcher, and Burnish needs MPICH's. On Debian, install `mpich` and "
        "run `mpirun.mpich`.");
  }
  return {from_environment("PMI_RANK", 0), std::max(from_environment("PMI_SIZE", 1), 1),
          std::max(from_environment("MPI_LOCALNRANKS", 1), 1),
          std::max(from_environment("MPI_LOCALRANKID", 0), 0)};
}

Transport& mpi_transport() {
  static MpiTransport transport;  // A process can start MPI only once.
  return transport;
}

}  // namespace burnish
