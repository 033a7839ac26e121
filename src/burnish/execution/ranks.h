#pragma once

#include <string>
#include <vector>

#include "backend/communicator.h"
#include "base/interval.h"
#include "base/ranges.h"
#include "burnish/error.h"
#include "execution/transport.h"

namespace burnish {

/// The workers of one job. All run the same code, and must make the same collective calls in the
/// same order. If one rank fails, the next collective call on every other rank throws its Error.
/// Not thread-safe.
class Ranks {
 public:
  static constexpr int kMaxCount = 1024;

  /// Without a transport, there is a single rank.
  explicit Ranks(Transport* transport = nullptr) : transport_(transport) {}

  [[nodiscard]] int own() const { return transport_ != nullptr ? transport_->own() : 0; }
  [[nodiscard]] int count() const { return transport_ != nullptr ? transport_->count() : 1; }
  [[nodiscard]] bool is_first() const { return own() == 0; }
  /// The bytes that this rank has contributed to reductions, all-gathers and broadcasts.
  [[nodiscard]] int64_t bytes_given() const { return bytes_given_; }

  /// Splits `items` evenly among the ranks, and returns this rank's contiguous range.
  [[nodiscard]] Interval share_of(int64_t items) const {
    return {items * own() / count(), items * (own() + 1) / count()};
  }
  template <typename T>
  [[nodiscard]] std::span<T> share_of(std::span<T> items) const {
    const Interval share = share_of(std::ssize(items));
    return items.subspan(share.begin, share.size());
  }
  /// Returns the rank that owns each task. Tasks are taken in order of decreasing cost, and each
  /// goes to the rank with the least load so far.
  [[nodiscard]] std::vector<int> assign_tasks(std::span<const double> costs) const;
  /// Returns the items that `assign_tasks` gives to this rank, in their original order.
  template <typename T, typename Cost>
  [[nodiscard]] std::vector<T> assigned_items(std::vector<T> items, Cost cost) const {
    const std::vector<int> owners = assign_tasks(map_to_vector<double>(items, cost));
    std::vector<T> kept;
    for (size_t i = 0; i < items.size(); ++i) {
      if (owners[i] == own()) kept.push_back(std::move(items[i]));
    }
    return kept;
  }

  /// Runs this rank's part of the job. If `work` throws, the other ranks receive the error.
  void run(const std::function<void()>& work);

  void wait();
  void sum(std::span<float> values, int to = Transport::kEveryone);
  void broadcast(std::span<std::byte> bytes, int from);
  std::vector<std::string> gather(std::string_view own);

  /// With a communicator, device tensors are exchanged without passing through host memory.
  void set_communicator(std::unique_ptr<Communicator> communicator) {
    communicator_ = std::move(communicator);
  }
  [[nodiscard]] bool has_communicator() const { return communicator_ != nullptr; }
  /// These two take device tensors and need a communicator. See Communicator for their contracts.
  void sum(const Tensor& x, int to);
  void broadcast(const Tensor& x, int from);

  // The remaining collectives take trivially copyable values, and lists of them.

  /// `List` is a vector or a string.
  template <typename List>
  void broadcast_list(List& list, int from = 0) {
    size_t size = list.size();
    broadcast_value(size, from);
    list.resize(size);
    broadcast(std::as_writable_bytes(std::span(list)), from);
  }
  template <typename T>
  void broadcast_value(T& value, int from = 0) {
    broadcast(std::as_writable_bytes(std::span(&value, 1)), from);
  }
  template <typename T>
  void broadcast_lists(std::vector<T>& lists, int from = 0) {
    if (count() == 1) return;
    std::vector<size_t> sizes;
    T joined;
    for (const T& list : own() == from ? std::span(lists) : std::span<T>()) {
      sizes.push_back(list.size());
      joined.insert(joined.end(), list.begin(), list.end());
    }
    broadcast_list(sizes, from);
    broadcast_list(joined, from);
    lists.clear();
    auto next = joined.begin();
    for (const size_t size : sizes) {
      lists.emplace_back(next, next + size);
      next += size;
    }
  }
  template <typename T>
  std::vector<std::vector<T>> gather_lists(const std::vector<T>& own) {
    std::vector<std::vector<T>> lists;
    for (const std::string& bytes :
         gather({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(T)})) {
      auto* list = reinterpret_cast<char*>(lists.emplace_back(bytes.size() / sizeof(T)).data());
      std::copy(bytes.begin(), bytes.end(), list);
    }
    return lists;
  }
  /// Sums the ranks' lists element by element, with `+=` and in rank order. A shorter list
  /// contributes nothing to the elements beyond its end.
  template <typename T>
  std::vector<T> totals(const std::vector<T>& own) {
    std::vector<T> sums;
    for (const std::vector<T>& list : gather_lists(own)) {
      sums.resize(std::max(sums.size(), list.size()));
      for (size_t i = 0; i < list.size(); ++i) sums[i] += list[i];
    }
    return sums;
  }
  template <typename T>
  T total(const T& own) {
    return totals(std::vector{own})[0];
  }

 private:
  /// Every collective starts with this all-gather of each rank's `size`, which it returns. A rank
  /// that has failed sends a failure marker instead, and the other ranks then throw its error.
  std::vector<int64_t> barrier(int64_t size);
  void barrier_with_equal_size(int64_t size);
  void confirm_exchange();
  void report(Error::Kind kind, std::string_view message);

  Transport* transport_;
  std::unique_ptr<Communicator> communicator_;
  bool stopped_ = false;
  int64_t bytes_given_ = 0;
};

}  // namespace burnish
