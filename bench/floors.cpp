// What no code can beat on this processor: its rate of multiply-adds, and that of its memory.

#include <benchmark/benchmark.h>
#include <sched.h>

#include <array>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "floors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace burnish::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// Enough sums that none waits for its own last result.
constexpr size_t kSums = 12;

// Calls `step(sum, index)` on each sum in turn, so many times, and returns their total.
template <typename Step>
HWY_INLINE float total_after(size_t rounds, Step step) {
  std::array<hn::Vec<Floats>, kSums> sums;
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Set(Floats(), static_cast<float>(i));
  for (size_t round = 0; round < rounds; ++round) {
    HWY_UNROLL(12)
    for (size_t i = 0; i < kSums; ++i) sums[i] = step(sums[i], round * kSums + i);
  }
  for (size_t i = 1; i < kSums; ++i) sums[0] += sums[i];
  return hn::GetLane(hn::SumOfLanes(Floats(), sums[0]));
}

// These return the operations or the bytes.

size_t multiply_add(float factor) {
  constexpr size_t kRounds = 1 << 20;
  const auto x = hn::Set(Floats(), factor);
  benchmark::DoNotOptimize(total_after(
      kRounds, [&](auto sum, size_t /*index*/) HWY_ATTR { return hn::MulAdd(sum, x, x); }));
  return 2 * kRounds * kSums * hn::Lanes(Floats());
}

size_t read(const std::vector<float>& values) {
  const size_t lanes = hn::Lanes(Floats());
  const size_t rounds = values.size() / lanes / kSums;
  benchmark::DoNotOptimize(total_after(rounds, [&](auto sum, size_t index) HWY_ATTR {
    return sum + hn::LoadU(Floats(), &values[index * lanes]);
  }));
  return rounds * kSums * lanes * sizeof(float);
}

}  // namespace burnish::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish {
namespace {

HWY_EXPORT(multiply_add);
HWY_EXPORT(read);

constexpr size_t kValues = 32 << 20;  // For each thread, and several times its share of any cache.

template <typename Work>
void measure(benchmark::State& state, Work work) {
  size_t done = 0;
  while (state.KeepRunning()) done += work();
  state.counters["rate"] = {static_cast<double>(done), benchmark::Counter::kIsRate};
}

void multiplying(benchmark::State& state) {
  measure(state, [] { return HWY_DYNAMIC_DISPATCH(multiply_add)(0.5F); });
}

void reading(benchmark::State& state) {
  const std::vector<float> values(kValues, 1);
  measure(state, [&] { return HWY_DYNAMIC_DISPATCH(read)(values); });
}

void copying(benchmark::State& state) {
  const std::vector<float> from(kValues, 1);
  std::vector<float> to(kValues, 2);
  measure(state, [&] {
    benchmark::DoNotOptimize(std::memcpy(to.data(), from.data(), kValues * sizeof(float)));
    return kValues * sizeof(float);
  });
}

void on_one_core_and_all(benchmark::internal::Benchmark* bench) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  bench->UseRealTime()->Threads(1)->Threads(CPU_COUNT(&cores));
}

BENCHMARK(multiplying)->Apply(on_one_core_and_all);
BENCHMARK(reading)->Apply(on_one_core_and_all);
BENCHMARK(copying)->Apply(on_one_core_and_all);

}  // namespace
}  // namespace burnish
#endif
