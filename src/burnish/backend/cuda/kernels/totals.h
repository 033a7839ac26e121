#pragma once

#include "backend/cuda/kernels/ranges.h"

namespace burnish::cuda {

/// Writes the block's partial result: the total of `measure(chunk)` over its chunks.
template <typename Arguments, typename Measure>
BURNISH_DEVICE void write_block_total(const Arguments& kernel, Measure measure) {
  std::remove_pointer_t<decltype(kernel.totals)> total{};
  const int step = block_count() * kBlock;
  for (int64_t index = block_index() * kBlock + thread_index(); index < kernel.chunks.count;
       index += step) {
    total += measure(kernel.chunks[static_cast<int>(index)]);
  }
  total = team_total(total);
  if (thread_index() == 0) kernel.totals[block_index()] = total;
}

BURNISH_DEVICE void run(const FindNonFinite& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    const Floats<8> values = load_any<8>(kernel.x, chunk);
    int first = -1;
    BURNISH_UNROLL
    for (int i = 7; i >= 0; --i) first = std::isfinite(values[i]) ? first : i;
    return first < 0 ? First()
                     : First{int64_t{chunk.row} * kernel.x.columns + chunk.column + first};
  });
}

BURNISH_DEVICE void run(const MeasureRange& kernel) {
  write_block_total(kernel, [&](Chunk chunk) { return range_of(load_any<8>(kernel.x, chunk)); });
}

BURNISH_DEVICE void run(const MeasureDifference& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    const Floats<8> a = load<8>(kernel.a, chunk);
    const Floats<8> b = load<8>(kernel.b, chunk);
    float error = 0;
    float norm = 0;
    float largest = 0;
    int count = 0;
    BURNISH_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i >= chunk.size) continue;
      const float gap = std::fabs(a[i] - b[i]);
      error = std::fma(gap, gap, error);
      norm = std::fma(a[i], a[i], norm);
      largest = std::fmax(largest, gap);
      count += gap == 0 ? 0 : 1;
    }
    return Difference{error, norm, largest, count};
  });
}

BURNISH_DEVICE void run(const MeasureCandidateError& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    return search_error(kernel.metric, kernel.x.dtype, load<16>(kernel.x, chunk), chunk,
                        kernel.group_params, kernel.magnitude);
  });
}

BURNISH_DEVICE void run(const TraceProduct& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    const int diagonal = chunk.row - chunk.column;
    const int size = std::min(chunk.size, diagonal + 1);
    const Floats<4> a = read<4>(kernel.a.at(chunk), size);
    const Floats<4> b = read<4>(kernel.b.at(chunk), size);
    double sum = 0;
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) sum += (i == diagonal ? 1.0 : 2.0) * a[i] * b[i];
    return sum;
  });
}

BURNISH_DEVICE void run(const SummarizeColumns& kernel, int index) {
  const Chunk own = kernel.chunks[index];
  const Matrix& x = kernel.x;
  Floats<kSummaryRows> total = {INFINITY, -INFINITY, 0, 0};
  const auto add = [&](float least, float greatest, float magnitudes, float squares) {
    total = {std::fmin(total[kLeast], least), std::fmax(total[kGreatest], greatest),
             total[kMagnitudes] + magnitudes, total[kSquares] + squares};
  };
  const int end = std::min((own.row + 1) * kernel.slice_rows, x.rows);
  for (int row = own.row * kernel.slice_rows; row < end; row += kernel.merges ? kSummaryRows : 1) {
    const auto at = [&](int below) { return x.row(row + below)[own.column]; };
    if (kernel.merges) {
      add(at(kLeast), at(kGreatest), at(kMagnitudes), at(kSquares));
    } else {
      add(at(0), at(0), std::fabs(at(0)), at(0) * at(0));
    }
  }
  BURNISH_UNROLL
  for (int i = 0; i < kSummaryRows; ++i)
    kernel.out.row(own.row * kSummaryRows + i)[own.column] = total[i];
}

}  // namespace burnish::cuda
