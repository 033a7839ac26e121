#include "threads.h"

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "backend/cuda/kernels/threads.h"

namespace burnish::cuda {
namespace {

using Fiber = boost::context::fiber;

enum class Waits { kNothing, kWarp, kBlock, kDone };

// The operands that a lane contributes to a warp-wide instruction.
struct LaneOperands {
  std::array<uint32_t, 6> words;
  const uint16_t* row;
};
using WarpOperands = std::array<LaneOperands, kWarp>;

struct Thread {
  Fiber fiber;
  Fiber scheduler;
  Waits waits = Waits::kNothing;
};

struct Block {
  int index = 0;
  int count = 0;
  int current = 0;
  std::vector<Thread> threads;
  WarpOperands offered;
  // The operands of the last warp-wide instruction, while lanes fill `offered` for the next.
  WarpOperands shown;
};
thread_local Block* running = nullptr;

void pause(Waits waits) {
  Thread& thread = running->threads[running->current];
  thread.waits = waits;
  thread.scheduler = std::move(thread.scheduler).resume();
}

const WarpOperands& barrier(const LaneOperands& offer) {
  running->offered[running->current % kWarp] = offer;
  pause(Waits::kWarp);
  return running->shown;
}

// Runs a warp until its lanes finish or reach a block barrier. Returns whether any lane is waiting.
bool run_warp(Block& block, int first) {
  const std::span<Thread> lanes = std::span(block.threads).subspan(first, kWarp);
  const auto count = [&](Waits waits) {
    return std::count_if(lanes.begin(), lanes.end(),
                         [&](const Thread& lane) { return lane.waits == waits; });
  };
  do {
    block.shown = block.offered;
    for (block.current = first; block.current < first + kWarp; ++block.current) {
      Thread& lane = block.threads[block.current];
      if (lane.waits != Waits::kDone) lane.fiber = std::move(lane.fiber).resume();
    }
  } while (count(Waits::kWarp) == kWarp);
  if (count(Waits::kWarp) > 0) {
    std::fputs("Only some lanes of a warp came to an instruction that needs them all.\n", stderr);
    std::abort();
  }
  return count(Waits::kBlock) > 0;
}

float element_of(uint32_t word, int half) {
  return from_bf16(static_cast<uint16_t>(word >> 16 * half));
}

}  // namespace

void emulate_blocks(int blocks, int threads, const std::function<void()>& body) {
  thread_local boost::context::pooled_fixedsize_stack stacks(128 << 10);
  Block block{.count = blocks, .threads = std::vector<Thread>(threads)};
  running = &block;
  for (; block.index < blocks; ++block.index) {
    for (Thread& thread : block.threads) {
      thread.waits = Waits::kNothing;
      thread.fiber = Fiber(std::allocator_arg, stacks, [&](Fiber&& scheduler) {
        thread.scheduler = std::move(scheduler);
        body();
        thread.waits = Waits::kDone;
        return std::move(thread.scheduler);
      });
    }
    for (bool waits = true; waits;) {
      waits = false;
      for (int first = 0; first < threads; first += kWarp) waits = run_warp(block, first) || waits;
    }
  }
  running = nullptr;
}

int thread_index() { return running->current; }
int block_index() { return running->index; }
int block_count() { return running->count; }
void sync_block() { pause(Waits::kBlock); }

uint32_t swap_word(uint32_t word, int lanes) {
  const WarpOperands& offers = barrier({{word}});
  return offers[(thread_index() % kWarp) ^ lanes].words[0];
}

Fragment load_quarters(const uint16_t* row, bool transposed) {
  const WarpOperands& offers = barrier({.row = row});
  const int g = thread_index() % kWarp / 4;
  const int t = thread_index() % 4;
  Fragment result = {};
  for (int quarter = 0; quarter < 4; ++quarter) {
    for (int half = 0; half < 2; ++half) {
      const int column = 2 * t + half;
      const uint16_t element =
          transposed ? offers[8 * quarter + column].row[g] : offers[8 * quarter + g].row[column];
      result[quarter] |= uint32_t{element} << 16 * half;
    }
  }
  return result;
}

void multiply_add(const Fragment& a, uint32_t b_left, uint32_t b_right, Sums& c) {
  const WarpOperands& offers = barrier({{a[0], a[1], a[2], a[3], b_left, b_right}});
  const int g = thread_index() % kWarp / 4;
  const int t = thread_index() % 4;
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) {
      const uint32_t left = offers[4 * g + k % 8 / 2].words[k / 8 * 2 + i / 2];
      const uint32_t right = offers[4 * (2 * t + i % 2) + k % 8 / 2].words[4 + k / 8];
      c[i] += element_of(left, k % 2) * element_of(right, k % 2);
    }
  }
}

}  // namespace burnish::cuda
