#include "model/adapters/merged_tensors.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish {
namespace {

// This many weights are merged at a time, so that they stay in the CPU cache as float32.
constexpr int64_t kMergedElements = 1 << 17;
// Only a few layers' factors are in use at a time. The minimum size lets the cache hold more layers
// if they are small.
constexpr int64_t kCachedLayers = 3;
constexpr int64_t kMinCacheBytes = 8 << 20;

int64_t rows_at_once(const MergeSteps& steps) {
  return std::max<int64_t>(kMergedElements / steps.columns, 1);
}

// Runs `work` under the lock, isolated in the thread pool. A thread that waits for a kernel could
// otherwise steal another read that needs the lock that it holds.
void run_locked(std::mutex& mutex, const std::function<void()>& work) {
  const std::lock_guard lock(mutex);
  for_each_in_order(1, [&](int64_t /*index*/) { work(); });
}

}  // namespace

MergedTensors::MergedTensors(Backend& backend, Checkpoint base, Checkpoint adapter,
                             std::map<std::string, MergeSteps> steps)
    : backend_(backend),
      base_(std::move(base)),
      adapter_(std::move(adapter)),
      steps_(std::move(steps)) {
  int64_t largest = 0;
  for (const auto& [name, each] : steps_) {
    if (!each.magnitudes.empty()) column_scales_[name];
    for (const MergeSteps::Update& update : each.updates) {
      const int64_t bytes =
          size_of(DType::kF32) * (element_count(adapter_.at(update.pair.a).shape) +
                                  element_count(adapter_.at(update.pair.b).shape));
      cache_[update.pair.a].bytes = bytes;
      largest = std::max(largest, bytes);
    }
  }
  cache_limit_ = std::max(kMinCacheBytes, kCachedLayers * largest);
}

Tensor MergedTensors::read_floats(const std::string& name, int64_t first_row, int64_t rows,
                                  int64_t columns) {
  const int64_t offset = first_row * columns * size_of(adapter_.at(name).dtype);
  return ops::to_float(backend_, adapter_.fetch(backend_, name, offset, {rows, columns}));
}

MergedTensors::Factors MergedTensors::load_factors(const LoraPair& pair) {
  const int64_t depth = pair.experts * pair.rank;
  const int64_t inputs = element_count(adapter_.at(pair.a).shape) / depth;
  const int64_t outputs = adapter_.at(pair.b).shape[0];
  Factors factors{read_floats(pair.a, 0, depth, inputs),
                  ops::transpose(backend_, read_floats(pair.b, 0, outputs, depth))};
  if (pair.experts == 1) return factors;
  std::vector<int32_t> order(depth);
  for (int64_t i = 0; i < depth; ++i)
    order[i] = static_cast<int32_t>(i % pair.rank * pair.experts + i / pair.rank);
  factors.b = ops::gather_rows(backend_, factors.b, order);
  return factors;
}

MergedTensors::Factors MergedTensors::factors_of(const LoraPair& pair) {
  CachedFactors& entry = cache_.at(pair.a);
  Factors factors;
  run_locked(entry.loading, [&] {
    std::unique_lock lock(cache_mutex_);
    entry.last_use = ++clock_;
    factors = entry.factors;
    if (factors.a.defined()) return;
    lock.unlock();
    factors = load_factors(pair);
    lock.lock();
    for (cached_bytes_ += entry.bytes; cached_bytes_ > cache_limit_;) {
      const auto oldest = std::ranges::min_element(cached_, {}, &CachedFactors::last_use);
      (*oldest)->factors = {};
      cached_bytes_ -= (*oldest)->bytes;
      cached_.erase(oldest);
    }
    entry.factors = factors;
    cached_.push_back(&entry);
  });
  return factors;
}

// Returns the source's rows plus the low-rank updates, in float32.
Tensor MergedTensors::updated_rows(const MergeSteps& steps, int64_t begin, int64_t end) {
  const Checkpoint& store = steps.source_in_adapter ? adapter_ : base_;
  const Tensor stored = backend_.empty(store.at(steps.source).dtype, {end - begin, steps.columns});
  store.read(steps.source, (steps.source_offset + begin * steps.columns) * size_of(stored.dtype()),
             stored.bytes());
  Tensor rows = ops::to_float(backend_, stored);
  for (const MergeSteps::Update& update : steps.updates) {
    const int64_t top = std::max(begin, update.first_row);
    const int64_t bottom = std::min(end, update.first_row + update.rows);
    if (top >= bottom) continue;
    const Factors factors = factors_of(update.pair);
    const int64_t rank = update.pair.rank;
    Tensor left = factors.b.slice_rows(update.expert * rank, (update.expert + 1) * rank);
    Tensor right = factors.a.slice_rows(update.expert * rank, (update.expert + 1) * rank);
    if (update.transposed) std::swap(left, right);
    const int64_t shift = update.first_product_row - update.first_row;
    backend_.gemm(left.slice_columns(top + shift, bottom + shift), right,
                  {.transpose_a = true, .accumulate = true, .alpha = update.pair.scale},
                  rows.slice_rows(top - begin, bottom - begin));
  }
  return rows;
}

// Returns DoRA's magnitude / norm for the output channels that start at `first`. `squares` holds
// each channel's squared norm.
std::vector<float> MergedTensors::dora_scales(const MergeSteps& steps, int64_t first,
                                              const std::vector<double>& squares) {
  const Tensor magnitudes = read_floats(steps.magnitudes, first, std::ssize(squares), 1);
  std::vector<float> scales(squares.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    if (squares[i] != 0)
      scales[i] = static_cast<float>(*magnitudes.row<float>(i) / std::sqrt(squares[i]));
  }
  return scales;
}

// If the output channels are columns, their norms need a pass over the whole tensor, so the scales
// are computed once and kept.
const std::vector<float>& MergedTensors::column_scales(const MergeSteps& steps) {
  DoraScales& scales = column_scales_.at(steps.result.name);
  run_locked(scales.loading, [&] {
    if (!scales.values.empty()) return;
    std::vector<double> squares(steps.columns);
    for (int64_t row = 0; row < steps.rows(); row += rows_at_once(steps)) {
      const Tensor summary = ops::summarize_columns(
          backend_, updated_rows(steps, row, std::min(row + rows_at_once(steps), steps.rows())));
      for (int64_t i = 0; i < steps.columns; ++i) squares[i] += summary.row<float>(kSquares)[i];
    }
    scales.values = dora_scales(steps, 0, squares);
  });
  return scales.values;
}

Tensor MergedTensors::merged_rows(const MergeSteps& steps, int64_t begin, int64_t end) {
  Tensor rows = updated_rows(steps, begin, end);
  if (!steps.magnitudes.empty() && steps.updates[0].transposed) {
    rows = ops::scale(backend_, rows, {}, column_scales(steps));
  } else if (!steps.magnitudes.empty()) {
    std::vector<double> squares(end - begin);
    for (int64_t i = 0; i < end - begin; ++i) {
      const Tensor row = rows.slice_rows(i, i + 1);
      squares[i] = backend_.difference(row, row).norm;
    }
    rows = ops::scale(backend_, rows, dora_scales(steps, begin, squares), {});
  }
  if (!steps.bias.empty()) {
    const Tensor bias = read_floats(steps.bias, begin, end - begin, steps.columns);
    backend_.add(rows, ops::scale(backend_, bias, steps.bias_scale), rows);
  }
  for (auto token = steps.tokens.lower_bound(begin); token != steps.tokens.lower_bound(end);
       ++token) {
    const int64_t row = token->first - begin;
    backend_.copy(read_floats(steps.token_rows, token->second, 1, steps.columns),
                  rows.slice_rows(row, row + 1));
  }
  return ops::to_dense(backend_, rows, steps.result.dtype);
}

void MergedTensors::read(const std::string& name, int64_t offset, std::span<std::byte> bytes) {
  const MergeSteps& steps = steps_.at(name);
  const int64_t element_size = size_of(steps.result.dtype);
  const Checkpoint& store = steps.source_in_adapter ? adapter_ : base_;
  if (steps.updates.empty() && steps.bias.empty() && steps.tokens.empty() &&
      store.at(steps.source).dtype == steps.result.dtype)
    return store.read(steps.source, steps.source_offset * element_size + offset, bytes);

  const int64_t row_bytes = steps.columns * element_size;
  const int64_t last = ceil_div(offset + std::ssize(bytes), row_bytes);
  while (!bytes.empty()) {
    const int64_t begin = offset / row_bytes;
    const Tensor rows = merged_rows(steps, begin, std::min(begin + rows_at_once(steps), last));
    const std::span<const std::byte> merged = rows.bytes().subspan(offset % row_bytes);
    const size_t count = std::min(merged.size(), bytes.size());
    std::memcpy(bytes.data(), merged.data(), count);
    bytes = bytes.subspan(count);
    offset += static_cast<int64_t>(count);
  }
}

}  // namespace burnish
