#include "tensor/buffer_pool.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <random>

namespace burnish {
namespace {

constexpr int64_t kMebibyte = 1 << 20;

class Pool : public testing::Test {
 protected:
  void SetUp() override {
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "Nothing is pooled under AddressSanitizer.";
#endif
  }

  BufferPool pool_;
};

TEST_F(Pool, TheSamePagesServeOneLargeBufferAndSeveralSmallOnes) {
  std::fill_n(pool_.take(6 * kMebibyte).get(), 6 * kMebibyte, std::byte{1});
  std::vector<std::shared_ptr<std::byte>> parts;
  for (const int64_t size : {kMebibyte, 3 * kMebibyte, 2 * kMebibyte}) {
    std::byte* part = parts.emplace_back(pool_.take(size)).get();
    EXPECT_EQ(std::count(part, part + size, std::byte{1}), size);  // Fresh pages would be zero.
    std::fill_n(part, size, std::byte{2});
  }
  for (const int index : {0, 2, 1}) parts[index].reset();
  const std::shared_ptr<std::byte> whole = pool_.take(6 * kMebibyte);
  EXPECT_EQ(std::count(whole.get(), whole.get() + 6 * kMebibyte, std::byte{2}), 6 * kMebibyte);
}

TEST_F(Pool, IdlePagesBeyondTheSlackGoBackToTheSystem) {
  constexpr int64_t kSize = 2 * BufferPool::kSlackBytes;
  std::byte* first = pool_.take(kSize).get();
  const std::shared_ptr<std::byte> larger = pool_.take(kSize + kMebibyte);
  int64_t mapped = 0;
  for (int64_t offset = 0; offset < kSize; offset += kMebibyte)
    mapped += ::msync(first + offset, kMebibyte, MS_ASYNC) == 0 ? kMebibyte : 0;
  EXPECT_EQ(mapped, BufferPool::kSlackBytes);
}

TEST_F(Pool, BuffersInUseNeverOverlap) {
  std::mt19937 random(1);
  std::vector<std::pair<std::shared_ptr<std::byte>, int64_t>> held(40);
  for (int turn = 0; turn < 2000; ++turn) {
    auto& [memory, size] = held[random() % held.size()];
    memory.reset();
    size = 1 + static_cast<int64_t>(random() % (kMebibyte << random() % 6));
    memory = pool_.take(size);
    memory.get()[0] = memory.get()[size - 1] = std::byte{1};
    for (const auto& [other, length] : held) {
      if (other == nullptr || &other == &memory) continue;
      ASSERT_TRUE(other.get() + length <= memory.get() || memory.get() + size <= other.get());
    }
  }
}

}  // namespace
}  // namespace burnish
