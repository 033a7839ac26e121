// Stands in for base/threads.cpp in `burnish_serial`, the executable on one thread. It times the
// pieces of every loop that threads would share, and so finds on any machine how much of a job
// none could, and how soon more cores could finish at best. It knows nothing of their memory.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/integers.h"
#include "base/threads.h"

namespace burnish {
namespace {

struct Account {
  int cores = 1;
  int depth = 0;      // Of the loops in progress.
  double shared = 0;  // Seconds in the outermost loops that have several pieces.
  double saved = 0;   // Those by which all loops would be shorter.
};

// Only the job's own thread is followed. Any other overlaps with it.
thread_local Account account;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// A loop takes its share of the work, or as long as its longest piece with all the cores.
void run_pieces(int64_t count, const std::function<void(int64_t)>& piece) {
  if (count == 1) return piece(0);
  const double saved = account.saved;
  double work = 0;
  double longest = 0;
  ++account.depth;
  // With no gaps between the pieces, reading the clock is not taken for the job's serial work.
  double last = now();
  for (int64_t index = 0; index < count; ++index) {
    account.saved = 0;
    piece(index);
    const double start = std::exchange(last, now());
    const double seconds = last - start;
    work += seconds;
    longest = std::max(longest, seconds - account.saved);
  }
  account.saved = saved + work - std::max(work / account.cores, longest);
  if (--account.depth == 0) account.shared += work;
}

}  // namespace

void run_with_threads(int threads, const std::function<void()>& job) {
  account = {.cores = std::max(threads, 1)};
  const double start = now();
  job();
  const double seconds = now() - start;
  fmt::print(stderr, "{{\"seconds\": {}, \"serial_share\": {}, \"speedup\": {}}}\n", seconds,
             1 - account.shared / seconds, seconds / (seconds - account.saved));
}

int thread_count() { return account.cores; }

// As oneTBB does, it halves ranges until they are within the grain, or plenty.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  int64_t pieces = 1;
  while (ceil_div(count, pieces) > grain && pieces < 4 * int64_t{account.cores}) pieces *= 2;
  pieces = std::min(pieces, count);
  run_pieces(pieces, [&](int64_t i) { body(count * i / pieces, count * (i + 1) / pieces); });
}

void for_each_in_order(int64_t count, const std::function<void(int64_t)>& body) {
  run_pieces(count, body);
}

}  // namespace burnish
