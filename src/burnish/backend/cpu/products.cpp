// One blocked product serves GEMM, SYRK and linear layers. A slab of the right-hand matrix is
// packed into panels once, for all threads, and 16-bit and quantized weights are decoded in that
// pass. The left-hand matrix is read in place where possible.

#include <algorithm>
#include <functional>

#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"

namespace burnish::cpu {
namespace {

// A strip of `a` stays in the L1 cache while a block of panels streams from the L2 cache.
constexpr int64_t kMaxDepth = 640;
constexpr int64_t kBlockColumns = 192;
constexpr int64_t kBlockRows = 48;
constexpr int64_t kSlabColumns = 8 * kBlockColumns;
// Panels are packed this many columns at a time, because reading one cache line per row is slow.
constexpr int64_t kStripColumns = 128;
// Up to this many tokens, packing panels costs more than it saves.
constexpr int64_t kThinRows = 6;

/// Fills `panels` from rows [top, top + depth) and columns [left, left + width) of b.
using PackPanels =
    std::function<void(int64_t top, int64_t depth, int64_t left, int64_t width, float* panels)>;

PackPanels packer(const TileKernels& tiles, const Tensor& b, bool transposed) {
  return [&tiles, b = reading(b), transposed](int64_t top, int64_t depth, int64_t left,
                                              int64_t width, float* panels) {
    if (transposed) return tiles.pack_transposed(b.from(left, top), depth, width, panels);
    tiles.pack(b.from(top, left), depth, width, panels);
  };
}

struct Product {
  const Tensor& a;
  PackPanels pack_b;
  const Tensor& c;
  GemmOptions options;
  bool symmetric = false;  // The product is b^T b, and only its lower triangle is needed.
};

// How one step's values are stored in a row of `a` and in a column of a panel.
struct Layout {
  int64_t depth;   // The Tile's depth.
  int64_t length;  // The storage, in floats.
  void (*multiply)(const Tile& tile);
  const Int16Kernels* rounding = nullptr;  // Null for float32.

  static Layout choose(const TileKernels& tiles, ComputeType type, int64_t depth) {
    if (!uses_int16(type) || tiles.int16 == nullptr) return {depth, depth, tiles.multiply};
    const int64_t pair_count = Int16Kernels::pair_count(depth);
    return {pair_count, pair_count + 1, tiles.int16->multiply, tiles.int16};
  }
};

// One step of a product: the terms [top, top + depth) of each of its sums.
class Step {
 public:
  Step(Machine& machine, const Product& product, int64_t top, int64_t depth)
      : machine_(machine),
        tiles_(machine.tiles),
        product_(product),
        top_(top),
        depth_(depth),
        layout_(Layout::choose(tiles_, product.options.compute_type, depth)) {}

  void run() const {
    const Tensor& c = product_.c;
    const Tensor a = left();
    // A symmetric product takes the rows of `a` from its own panels, so both sides are rounded
    // alike and the result stays positive semidefinite. Going backwards makes each row before it is
    // needed.
    for (int64_t slab = ceil_div(c.columns(), kSlabColumns) - 1; slab >= 0; --slab) {
      const int64_t first = slab * kSlabColumns;
      const int64_t width = std::min(kSlabColumns, c.columns() - first);
      const Tensor panels = machine_.scratch(round_up(width, tiles_.columns), layout_.length);
      for_each_strip(width, [&](int64_t at, int64_t count, float* scratch) {
        make_panels(product_.pack_b, first + at, count, scratch, panels.row<float>(at));
        if (product_.symmetric)
          make_rows(panels.row<float>(at), a.slice_rows(first + at, first + at + count));
      });
      const int64_t first_row = product_.symmetric ? first : 0;
      const Tile whole{.a = reading(a).from(first_row, 0),
                       .b = panels.row<float>(0),
                       .c = writing(c).from(first_row, first),
                       .rows = c.rows() - first_row,
                       .columns = width,
                       .depth = layout_.depth,
                       .alpha = product_.options.alpha,
                       .accumulate = product_.options.accumulate || top_ > 0};
      // Consecutive tasks share their panels, so a thread finds them in its cache.
      const int64_t down = ceil_div(whole.rows, kBlockRows);
      for_each_index(down * ceil_div(width, kBlockColumns), 1, [&](int64_t task) {
        multiply_block(whole, task % down * kBlockRows, task / down * kBlockColumns);
      });
    }
  }

 private:
  // Calls `visit(first column, width, scratch)` on strips of the columns, in parallel. The scratch
  // memory holds a strip's panels both before and after rounding.
  template <typename Visit>
  void for_each_strip(int64_t columns, Visit visit) const {
    const int64_t size = std::min(
        kStripColumns, round_up(ceil_div(columns, int64_t{4} * thread_count()), tiles_.columns));
    parallel_for(ceil_div(columns, size), 1, [&](int64_t begin, int64_t end) {
      const Tensor scratch = machine_.scratch(depth_ + layout_.length, size);
      for (int64_t at = begin * size; at < end * size; at += size)
        visit(at, std::min(size, columns - at), scratch.row<float>(0));
    });
  }

  void make_panels(const PackPanels& pack, int64_t first, int64_t width, float* scratch,
                   float* panels) const {
    if (layout_.rounding == nullptr) return pack(top_, depth_, first, width, panels);
    pack(top_, depth_, first, width, scratch);
    for (int64_t at = 0; at < width; at += tiles_.columns)
      layout_.rounding->round_panel(scratch + at * depth_, depth_, panels + at * layout_.length);
  }

  void make_rows(const float* panels, const Tensor& rows) const {
    for (int64_t at = 0; at < rows.rows(); at += tiles_.columns) {
      tiles_.transpose({panels + at * layout_.length, tiles_.columns}, layout_.length,
                       std::min(tiles_.columns, rows.rows() - at), writing(rows).from(at, 0));
    }
  }

  [[nodiscard]] Tensor left() const {
    const Tensor& given = product_.a;
    if (!product_.options.transpose_a && layout_.rounding == nullptr)
      return given.slice_columns(top_, top_ + depth_);
    // The padding keeps rows a power of two apart from sharing cache sets.
    Tensor a = machine_.scratch(product_.c.rows(), round_up(layout_.length, 32) + 16);
    if (!product_.options.transpose_a) {
      for_each_row(a, [&](int64_t i) {
        layout_.rounding->round_row(given.row<float>(i) + top_, depth_, a.row<float>(i));
      });
    } else if (!product_.symmetric) {
      const PackPanels pack = packer(tiles_, given, false);
      for_each_strip(a.rows(), [&](int64_t at, int64_t count, float* scratch) {
        float* panels = scratch + depth_ * round_up(count, tiles_.columns);
        make_panels(pack, at, count, scratch, panels);
        make_rows(panels, a.slice_rows(at, at + count));
      });
    }
    return a;
  }

  // `whole` describes the product of a whole slab, which has many rows and many panels.
  void multiply_block(const Tile& whole, int64_t top, int64_t left) const {
    const int64_t bottom = std::min(top + kBlockRows, whole.rows);
    for (int64_t row = top; row < bottom; row += tiles_.rows) {
      Tile tile = whole;
      tile.a = whole.a.from(row, 0);
      tile.rows = std::min(tiles_.rows, bottom - row);
      int64_t right = std::min(left + kBlockColumns, whole.columns);
      // Rounding up costs nothing, and keeps most tiles on the diagonal full.
      if (product_.symmetric) right = std::min(right, round_up(row + tile.rows, 16));
      for (int64_t column = left; column < right; column += tiles_.columns) {
        tile.b = whole.b + column * layout_.length;
        tile.c = whole.c.from(row, column);
        tile.columns = std::min(tiles_.columns, right - column);
        layout_.multiply(tile);
      }
    }
  }

  Machine& machine_;
  const TileKernels& tiles_;
  const Product& product_;
  int64_t top_;
  int64_t depth_;
  Layout layout_;
};

void multiply(Machine& machine, const Product& product) {
  const int64_t depth = product.options.transpose_a ? product.a.rows() : product.a.columns();
  // The summation order depends only on the step size, and that depends only on the depth.
  const int64_t step = round_up(ceil_div(depth, ceil_div(depth, kMaxDepth)), 16);
  for (int64_t top = 0; top < depth; top += step)
    Step(machine, product, top, std::min(step, depth - top)).run();
}

PackPanels weight_packer(Machine& machine, const Weight& weight) {
  const auto* dense = std::get_if<Tensor>(&weight);
  if (dense != nullptr && dense->dtype() == DType::kF32) return packer(machine.tiles, *dense, true);
  return [&](int64_t top, int64_t depth, int64_t left, int64_t width, float* panels) {
    constexpr int64_t kMaxRows = 16;
    constexpr int64_t kStride = kMaxDepth + 16;
    alignas(64) std::array<float, kMaxRows * kStride> decoded;
    const int64_t size = machine.tiles.columns;
    const auto panel_of = [&](int64_t column) { return panels + column / size * size * depth; };
    if (width % size != 0) std::fill_n(panel_of(width), depth * size, 0.0F);
    const int64_t step = std::min(kMaxRows, machine.tiles.lanes);
    for (int64_t first = 0; first < width; first += step) {
      const int64_t rows = std::min(step, width - first);
      for (int64_t i = 0; i < rows; ++i)
        machine.read_row(weight, left + first + i, top, top + depth, &decoded[i * kStride]);
      machine.tiles.transpose({decoded.data(), kStride}, rows, depth,
                              {panel_of(first) + first % size, size});
    }
  };
}

// Multiplies a few tokens by a weight in a common format, without dequantizing it first. A strip of
// rows stays in the cache from one token to the next.
void fused_linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
                  const Tensor& out) {
  const ThinKernels& thin = machine.thin;
  const Tensor arranged = machine.scratch(x.rows(), thin.arranged_size(weight));
  for (int64_t i = 0; i < x.rows(); ++i)
    thin.arrange(weight, x.row<float>(i), arranged.row<float>(i));
  // Each piece starts with nothing prefetched, so there are few pieces.
  constexpr int64_t kPieceWeights = 1 << 20;
  const int64_t weights = out.columns() * x.columns();
  const int64_t pieces = round_up(ceil_div(weights, kPieceWeights), thread_count());
  const int64_t piece =
      round_up(std::max(ceil_div(out.columns(), pieces), grain_for(x.columns())), 4);
  const int64_t strip = x.rows() == 1 ? piece : round_up(grain_for(x.columns()), 32);
  parallel_for(ceil_div(out.columns(), piece), 1, [&](int64_t first, int64_t last) {
    const int64_t stop = std::min(last * piece, out.columns());
    for (int64_t begin = first * piece; begin < stop; begin += strip) {
      const int64_t end = std::min(begin + strip, stop);
      for (int64_t i = 0; i < x.rows(); ++i) {
        auto* row = out.row<float>(i);
        thin.multiply(weight, arranged.row<float>(i), begin, end, row);
        if (bias.defined())
          machine.vectors.add_scaled(1, bias.row<float>(0) + begin, end - begin, row + begin);
      }
    }
  });
}

// Multiplies a few tokens by any weight. Each row is decoded once, and stays in the cache.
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

void syrk(Machine& machine, const Tensor& x, const Tensor& sum, ComputeType type) {
  multiply(machine, {.a = x,
                     .pack_b = packer(machine.tiles, x, false),
                     .c = sum,
                     .options = {.transpose_a = true, .accumulate = true, .compute_type = type},
                     .symmetric = true});
}

void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out, ComputeType type) {
  if (x.rows() <= kThinRows) {
    const bool fuses = machine.thin.arranged_size(weight) > 0;
    return (fuses ? fused_linear : thin_linear)(machine, x, weight, bias, out);
  }
  if (bias.defined()) {
    for_each_row(
        out, [&](int64_t i) { std::copy_n(bias.row<float>(0), out.columns(), out.row<float>(i)); });
  }
  multiply(machine, {x,
                     weight_packer(machine, weight),
                     out,
                     {.accumulate = bias.defined(), .compute_type = type}});
}

}  // namespace burnish::cpu
