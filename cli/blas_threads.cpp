// When OpenBLAS is loaded, it starts a thread for each core. Each thread maps 128 MiB, and hangs if
// `ulimit` forbids the mapping. Burnish never uses these threads, but cannot set an environment
// variable early enough to prevent them. So it limits its CPU affinity to one core until its
// libraries are loaded.

#include <sched.h>

namespace {

cpu_set_t all_cores;
bool narrowed = false;

void narrow() {
  const int core = ::sched_getcpu();
  if (core < 0 || ::sched_getaffinity(0, sizeof(all_cores), &all_cores) != 0) return;
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  narrowed = ::sched_setaffinity(0, sizeof(one), &one) == 0;
}

// `narrow` runs before any library's initializers, and `widen` runs after all of them.
[[gnu::used, gnu::section(".preinit_array")]] constexpr void (*kPreinit)() = narrow;

[[gnu::constructor(101)]] void widen() {
  if (narrowed) ::sched_setaffinity(0, sizeof(all_cores), &all_cores);
}

}  // namespace
