#include "execution/ranks.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace burnish {
namespace {

constexpr int64_t kFailed = -1;

struct Failure {
  Error::Kind kind = Error::Kind::kMachine;
  std::array<char, 4095> message = {};
};

std::vector<int64_t> gather_statuses(Transport& transport, int64_t own) {
  std::vector<int64_t> statuses(transport.count());
  transport.gather(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(statuses)));
  return statuses;
}

int first_failed(const std::vector<int64_t>& statuses) {
  return static_cast<int>(std::find(statuses.begin(), statuses.end(), kFailed) - statuses.begin());
}

}  // namespace

std::vector<int> Ranks::assign_tasks(std::span<const double> costs) const {
  std::vector<int32_t> order = indices_in({{0, std::ssize(costs)}});
  std::ranges::stable_sort(order, std::greater(), [&](int32_t task) { return costs[task]; });
  std::vector<double> loads(count());
  std::vector<int> owners(costs.size());
  for (const int32_t task : order) {
    owners[task] = static_cast<int>(std::min_element(loads.begin(), loads.end()) - loads.begin());
    loads[owners[task]] += costs[task];
  }
  return owners;
}

void Ranks::run(const std::function<void()>& work) {
  try {
    work();
    wait();
  } catch (const Error& error) {
    report(error.kind(), error.what());
    throw;
  } catch (const std::exception& error) {
    report(Error::Kind::kMachine, error.what());
    throw;
  } catch (...) {
    report(Error::Kind::kMachine, "The job was abandoned.");
    throw;
  }
}

void Ranks::report(Error::Kind kind, std::string_view message) {
  if (count() == 1 || stopped_) return;
  Failure failure{kind};
  message.copy(failure.message.data(), failure.message.size() - 1);
  transport_->broadcast(std::as_writable_bytes(std::span(&failure, 1)),
                        first_failed(gather_statuses(*transport_, kFailed)));
}

std::vector<int64_t> Ranks::barrier(int64_t size) {
  BURNISH_ASSERT(!stopped_);
  std::vector<int64_t> sizes = gather_statuses(*transport_, size);
  const int failed = first_failed(sizes);
  if (failed == count()) return sizes;
  stopped_ = true;
  Failure failure;
  transport_->broadcast(std::as_writable_bytes(std::span(&failure, 1)), failed);
  throw Error(failure.kind, fmt::format("Rank {}: {}", failed, failure.message.data()));
}

void Ranks::barrier_with_equal_size(int64_t size) {
  const std::vector<int64_t> sizes = barrier(size);
  BURNISH_ASSERT(std::count(sizes.begin(), sizes.end(), sizes[0]) == count());
}

void Ranks::wait() {
  if (count() > 1) barrier(0);
}

void Ranks::sum(std::span<float> values, int to) {
  if (count() == 1) return;
  barrier_with_equal_size(std::ssize(values));
  transport_->sum(values, to);
  bytes_given_ += static_cast<int64_t>(values.size_bytes());
}

void Ranks::broadcast(std::span<std::byte> bytes, int from) {
  if (count() == 1) return;
  barrier_with_equal_size(std::ssize(bytes));
  transport_->broadcast(bytes, from);
  if (from == own()) bytes_given_ += std::ssize(bytes);
}

void Ranks::sum(const Tensor& x, int to) {
  barrier_with_equal_size(x.storage_bytes());
  communicator_->sum(x, to);
  confirm_exchange();
  bytes_given_ += x.storage_bytes();
}

void Ranks::broadcast(const Tensor& x, int from) {
  barrier_with_equal_size(x.storage_bytes());
  communicator_->broadcast(x, from);
  confirm_exchange();
  if (from == own()) bytes_given_ += x.storage_bytes();
}

// At this point each device is waiting for the others. No thread may make a call that blocks on a
// device until every rank has queued the collective. If a rank has failed and never will, only
// destroying the communicator ends the wait.
void Ranks::confirm_exchange() {
  try {
    wait();
  } catch (const Error&) {
    communicator_.reset();
    throw;
  }
}

std::vector<std::string> Ranks::gather(std::string_view own) {
  if (count() == 1) return {std::string(own)};
  const std::vector<int64_t> sizes = barrier(std::ssize(own));
  std::string padded(own);
  padded.resize(*std::max_element(sizes.begin(), sizes.end()));
  std::string all(padded.size() * count(), 0);
  wait();  // Another rank may have run out of memory while it allocated these buffers.
  transport_->gather(std::as_bytes(std::span(padded)), std::as_writable_bytes(std::span(all)));
  bytes_given_ += std::ssize(own);
  std::vector<std::string> parts;
  for (const int64_t size : sizes) parts.push_back(all.substr(parts.size() * padded.size(), size));
  return parts;
}

}  // namespace burnish
