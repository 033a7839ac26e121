// As it is loaded, OpenBLAS starts a thread for each core, which maps 128 MiB and waits for ever if
// `ulimit` forbids that. Burnish never uses those threads. No variable can be set early enough to
// prevent them, so the process seems to have one core until its libraries are loaded.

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

// The first runs before any library's initialisers, and the second after them all.
[[gnu::used, gnu::section(".preinit_array")]] constexpr void (*kFirst)() = narrow;

[[gnu::constructor(101)]] void widen() {
  if (narrowed) ::sched_setaffinity(0, sizeof(all_cores), &all_cores);
}

}  // namespace
