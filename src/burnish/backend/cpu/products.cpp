// One blocked product serves GEMM, SYRK and linear layers. A slab of the right-hand matrix is laid
// out as panels once, for all threads, which is also where 16-bit and packed weights are decoded.
// The left-hand matrix is read where it lies.

#include "backend/cpu/products.h"

#include <algorithm>
#include <functional>

#include "base/threads.h"

namespace burnish::cpu {
namespace {

// A strip of `a` stays in the first-level cache while a block of panels streams from the second.
constexpr int64_t kMaxDepth = 640;
constexpr int64_t kBlockColumns = 192;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kSlabColumns = 8 * kBlockColumns;
// Up to this many tokens, laying out panels costs more than it saves.
constexpr int64_t kThinRows = 6;

/// Fills `panel` from rows [top, top + depth) and columns [left, left + width) of b.
using PackPanel =
    std::function<void(int64_t top, int64_t depth, int64_t left, int64_t width, float* panel)>;

struct Product {
  const Tensor& a;
  PackPanel pack_b;
  const Tensor& c;
  GemmOptions options;
  bool lower_only = false;
};

// `whole` describes the product of a slab: many rows, many panels.
void multiply_block(const TileKernels& tiles, const Tile& whole, int64_t top, int64_t left,
                    bool lower_only) {
  const int64_t bottom = std::min(top + kBlockRows, whole.rows);
  for (int64_t row = top; row < bottom; row += tiles.rows) {
    Tile tile = whole;
    tile.a = whole.a.from(row, 0);
    tile.rows = std::min(tiles.rows, bottom - row);
    int64_t right = std::min(left + kBlockColumns, whole.columns);
    // Rounding up costs nothing, and keeps most tiles on the diagonal whole.
    if (lower_only) right = std::min(right, round_up(row + tile.rows, 16));
    for (int64_t column = left; column < right; column += tiles.columns) {
      tile.b = whole.b + column * whole.depth;
      tile.c = whole.c.from(row, column);
      tile.columns = std::min(tiles.columns, right - column);
      tiles.multiply(tile);
    }
  }
}

Tensor left_operand(Machine& machine, const Product& product, int64_t begin, int64_t end) {
  if (!product.options.transpose_a) return product.a.slice_columns(begin, end);
  const Tensor source = product.a.slice_rows(begin, end);
  // The padding keeps rows a power of two apart from sharing cache sets.
  Tensor result = machine.scratch(source.columns(), round_up(source.rows(), 32) + 16);
  constexpr int64_t kBand = 64;
  parallel_for(ceil_div(source.columns(), kBand), 1, [&](int64_t first, int64_t last) {
    const int64_t width = std::min(last * kBand, source.columns()) - first * kBand;
    machine.tiles.transpose(reading(source).from(0, first * kBand), source.rows(), width,
                            writing(result).from(first * kBand, 0));
  });
  return result;
}

void multiply(Machine& machine, const Product& product) {
  const TileKernels& tiles = machine.tiles;
  const Tensor& c = product.c;
  const int64_t total_depth = product.options.transpose_a ? product.a.rows() : product.a.columns();
  // The order of summation follows from this step alone, which follows from the depth alone.
  const int64_t step = round_up(ceil_div(total_depth, ceil_div(total_depth, kMaxDepth)), 16);
  const Tensor panels =
      machine.scratch(round_up(std::min(c.columns(), kSlabColumns), tiles.columns), step);

  for (int64_t top = 0; top < total_depth; top += step) {
    const int64_t depth = std::min(step, total_depth - top);
    const Tensor a = left_operand(machine, product, top, top + depth);
    for (int64_t left = 0; left < c.columns(); left += kSlabColumns) {
      const int64_t width = std::min(kSlabColumns, c.columns() - left);
      parallel_for(ceil_div(width, tiles.columns), 1, [&](int64_t first, int64_t last) {
        for (int64_t at = first * tiles.columns; at < last * tiles.columns; at += tiles.columns) {
          product.pack_b(top, depth, left + at, std::min(tiles.columns, width - at),
                         panels.row<float>(0) + at * depth);
        }
      });
      const int64_t first_row = product.lower_only ? left : 0;
      const Tile whole{.a = reading(a).from(first_row, 0),
                       .b = panels.row<float>(0),
                       .c = writing(c).from(first_row, left),
                       .rows = c.rows() - first_row,
                       .columns = width,
                       .depth = depth,
                       .alpha = product.options.alpha,
                       .accumulate = product.options.accumulate || top > 0};
      // Neighbouring tasks share their panels, so a thread's run of them stays in its cache.
      const int64_t down = ceil_div(whole.rows, kBlockRows);
      parallel_for(down * ceil_div(width, kBlockColumns), 1, [&](int64_t first, int64_t last) {
        for (int64_t task = first; task < last; ++task) {
          multiply_block(tiles, whole, task % down * kBlockRows, task / down * kBlockColumns,
                         product.lower_only);
        }
      });
    }
  }
}

PackPanel packer(const TileKernels& tiles, const Tensor& b, bool transposed) {
  return [&tiles, b = reading(b), transposed](int64_t top, int64_t depth, int64_t left,
                                              int64_t width, float* panel) {
    if (transposed) return tiles.pack_transposed(b.from(left, top), depth, width, panel);
    tiles.pack(b.from(top, left), depth, width, panel);
  };
}

PackPanel weight_packer(Machine& machine, const Weight& weight) {
  const auto* dense = std::get_if<Tensor>(&weight);
  if (dense != nullptr && dense->dtype() == DType::kF32) return packer(machine.tiles, *dense, true);
  return [&](int64_t top, int64_t depth, int64_t left, int64_t width, float* panel) {
    constexpr int64_t kBand = 8;
    constexpr int64_t kStride = kMaxDepth + 16;
    alignas(64) std::array<float, kBand * kStride> band;
    if (width < machine.tiles.columns) std::fill_n(panel, depth * machine.tiles.columns, 0.0F);
    for (int64_t first = 0; first < width; first += kBand) {
      const int64_t rows = std::min(kBand, width - first);
      for (int64_t i = 0; i < rows; ++i) {
        machine.read_row(weight, left + first + i, top, top + depth, &band[i * kStride]);
      }
      machine.tiles.transpose({band.data(), kStride}, rows, depth,
                              {panel + first, machine.tiles.columns});
    }
  };
}

// A few tokens, for the usual weights. A band of rows stays in the cache from one to the next.
void fused_linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
                  const Tensor& out) {
  const ThinKernels& thin = machine.thin;
  const Tensor arranged = machine.scratch(x.rows(), thin.arranged_size(weight));
  for (int64_t i = 0; i < x.rows(); ++i)
    thin.arrange(weight, x.row<float>(i), arranged.row<float>(i));
  const int64_t band = round_up(grain_for(x.columns()), 32);
  parallel_for(ceil_div(out.columns(), band), 1, [&](int64_t first, int64_t last) {
    for (int64_t begin = first * band; begin < last * band; begin += band) {
      const int64_t end = std::min(begin + band, out.columns());
      for (int64_t i = 0; i < x.rows(); ++i) {
        auto* row = out.row<float>(i);
        thin.multiply(weight, arranged.row<float>(i), begin, end, row);
        if (bias.defined())
          machine.vectors.add_scaled(1, bias.row<float>(0) + begin, end - begin, row + begin);
      }
    }
  });
}

// The same for any weight: each row is decoded once, and never leaves the cache.
void thin_linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
                 const Tensor& out) {
  const int64_t depth = x.columns();
  parallel_for(out.columns(), grain_for(depth), [&](int64_t begin, int64_t end) {
    const Tensor buffer = machine.scratch(1, depth);
    for (int64_t j = begin; j < end; ++j) {
      const float* row = machine.read_row(weight, j, 0, depth, buffer.row<float>(0));
      const float offset = bias.defined() ? bias.row<float>(0)[j] : 0;
      for (int64_t i = 0; i < x.rows(); ++i) {
        out.row<float>(i)[j] = machine.vectors.dot(x.row<float>(i), row, depth) + offset;
      }
    }
  });
}

}  // namespace

void gemm(Machine& machine, const Tensor& a, const Tensor& b, GemmOptions options,
          const Tensor& c) {
  multiply(machine, {a, packer(machine.tiles, b, options.transpose_b), c, options});
}

void syrk(Machine& machine, const Tensor& x, const Tensor& sum) {
  multiply(machine, {.a = x,
                     .pack_b = packer(machine.tiles, x, false),
                     .c = sum,
                     .options = {.transpose_a = true, .accumulate = true},
                     .lower_only = true});
}

void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out) {
  if (x.rows() <= kThinRows) {
    const bool fuses = machine.thin.arranged_size(weight) > 0;
    return (fuses ? fused_linear : thin_linear)(machine, x, weight, bias, out);
  }
  if (bias.defined()) {
    parallel_for(out.rows(), grain_for(out.columns()), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::copy_n(bias.row<float>(0), out.columns(), out.row<float>(i));
      }
    });
  }
  multiply(machine, {x, weight_packer(machine, weight), out, {.accumulate = bias.defined()}});
}

}  // namespace burnish::cpu
