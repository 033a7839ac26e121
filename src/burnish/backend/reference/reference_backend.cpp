// Each kernel in its plainest form.

#include <cstring>

#include "backend/reference/plain.h"

namespace burnish::reference {
namespace {

float value_at(const Tensor& x, int64_t row, int64_t column) {
  return load_float(x.dtype(), x.row(row), column);
}

int8_t code_at(const Tensor& packed_codes, BitLayout layout, int64_t row, int64_t column) {
  int field = 0;
  for (int bit = 0; bit < layout.bits; ++bit) {
    const int64_t index = column * layout.bits + bit;
    field |= ((packed_codes.row<uint8_t>(row)[index / 8] >> (index % 8)) & 1) << bit;
  }
  return static_cast<int8_t>(field - layout.offset);
}

GroupParams group_params_at(const QuantParams& params, int64_t row, int64_t column) {
  const Tensor& groups = params.column_groups;
  return params.at(row / params.group_shape.rows, groups.defined()
                                                      ? groups.row<int32_t>(0)[column]
                                                      : column / params.group_shape.columns);
}

float nearest_point(const Tensor& x, const QuantParams& params, int64_t row, int64_t column) {
  return params.grid.nearest(value_at(x, row, column), group_params_at(params, row, column),
                             params.format().quotient_type(x.dtype()));
}

float weight_at(const Weight& weight, int64_t row, int64_t column) {
  if (const auto* dense = std::get_if<Tensor>(&weight)) return value_at(*dense, row, column);
  const auto& [packed_codes, layout, columns, params] = std::get<PackedWeight>(weight);
  if (params.table.defined())
    return at(params.table, row, code_at(packed_codes, layout, row, column));
  const Grid& grid = params.grid;
  return grid.value_of(grid.point_of(code_at(packed_codes, layout, row, column)),
                       group_params_at(params, row, column), params.decoded_type());
}

int32_t arg_max(const std::vector<double>& x) {
  return static_cast<int32_t>(std::max_element(x.begin(), x.end()) - x.begin());
}

void attend(const AttentionShape& shape, const AttentionSequence& sequence, int64_t query,
            int64_t head) {
  const int64_t next = sequence.keys.rows() - sequence.queries.rows() + query + 1;
  const int64_t begin = shape.window > 0 ? std::max<int64_t>(next - shape.window, 0) : 0;
  const int64_t end = sequence.bidirectional ? sequence.keys.rows() : next;
  const int64_t own = head * shape.head_dim;
  const int64_t shared = head / (shape.heads / shape.kv_heads) * shape.head_dim;
  std::vector<double> scores;
  for (int64_t key = begin; key < end; ++key) {
    double score =
        shape.scale * sum(shape.head_dim, [&](int64_t d) {
          return double{at(sequence.queries, query, own + d)} * at(sequence.keys, key, shared + d);
        });
    if (shape.cap > 0) score = apply({Activation::kSoftCap, shape.cap}, score);
    scores.push_back(score - shape.bias(head).slope * static_cast<double>(end - 1 - key));
  }
  scores.push_back(shape.bias(head).sink);
  scores = log_softmax(scores);
  for (int64_t d = 0; d < shape.head_dim; ++d) {
    at(sequence.out, query, own + d) = static_cast<float>(sum(end - begin, [&](int64_t k) {
      return std::exp(scores[k]) * at(sequence.values, begin + k, shared + d);
    }));
  }
}

// Runs the delta rule on one column of one head's state.
void recur_in_column(const RecurrenceShape& shape, const RecurrenceSequence& sequence, int64_t head,
                     int64_t column) {
  const int64_t shared = shape.key_head(head) * shape.key_dim;
  const int64_t own = head * shape.value_dim + column;
  const auto state = [&](int64_t k) -> float& {
    return at(sequence.state, head * shape.key_dim + k, column);
  };
  for (int64_t token = 0; token < sequence.out.rows(); ++token) {
    const auto recall = [&](const Tensor& x) {
      return sum(shape.key_dim,
                 [&](int64_t k) { return double{at(x, token, shared + k)} * state(k); });
    };
    for (int64_t k = 0; k < shape.key_dim; ++k)
      state(k) *= at(sequence.decays, token, shape.decay_index(head, k, column));
    const double residual =
        at(sequence.values, token, own) - (shape.delta_rule ? recall(sequence.keys) : 0);
    if (sequence.residuals.defined())
      at(sequence.residuals, token, own) = static_cast<float>(residual);
    const double delta = at(sequence.strengths, token, head) * residual;
    for (int64_t k = 0; k < shape.key_dim; ++k)
      state(k) += static_cast<float>(at(sequence.keys, token, shared + k) * delta);
    at(sequence.out, token, own) = static_cast<float>(recall(sequence.queries));
  }
}

class ReferenceBackend final : public Backend {
 public:
  [[nodiscard]] std::string description() const override { return "reference"; }

  Tensor empty(DType dtype, const Shape& shape) override { return {dtype, shape}; }
  SparseBackend& sparse() override { return sparse_backend(); }
  TrainingBackend& training() override { return training_backend(); }

  void fill_zero(const Tensor& out) override {
    for (int64_t i = 0; i < out.rows(); ++i) std::memset(out.row(i), 0, out.row_bytes());
  }

  void copy(const Tensor& x, const Tensor& out) override {
    for (int64_t i = 0; i < x.rows(); ++i) std::memcpy(out.row(i), x.row(i), x.row_bytes());
  }

  void transpose(const Tensor& x, const Tensor& out) override {
    const int64_t size = size_of(x.dtype());
    for_each_element(x, [&](int64_t i, int64_t j) {
      std::memcpy(out.row<std::byte>(j) + i * size, x.row<std::byte>(i) + j * size, size);
    });
  }

  void gather_rows(const Tensor& x, std::span<const int32_t> rows, const Tensor& out) override {
    for (int64_t i = 0; i < out.rows(); ++i) std::memcpy(out.row(i), x.row(rows[i]), x.row_bytes());
  }

  void decode(const Weight& weight, const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      store_float(out.dtype(), out.row(i), j, weight_at(weight, i, j));
    });
  }

  std::optional<int64_t> find_non_finite(const Tensor& x) override {
    std::optional<int64_t> first;
    for_each_element(x, [&](int64_t i, int64_t j) {
      if (!first && !std::isfinite(value_at(x, i, j))) first = i * x.columns() + j;
    });
    return first;
  }

  void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c) override {
    for_each_element(c, [&](int64_t i, int64_t j) {
      const double product = sum(options.transpose_a ? a.rows() : a.columns(), [&](int64_t k) {
        return double{options.transpose_a ? at(a, k, i) : at(a, i, k)} *
               (options.transpose_b ? at(b, j, k) : at(b, k, j));
      });
      at(c, i, j) =
          static_cast<float>((options.accumulate ? at(c, i, j) : 0) + options.alpha * product);
    });
  }

  void linear(const Tensor& x, const Weight& weight, const Tensor& bias,
              const Tensor& out) override {
    const Tensor dense(DType::kF32, {out.columns(), x.columns()});
    decode(weight, dense);
    for_each_element(
        out, [&](int64_t i, int64_t j) { at(out, i, j) = bias.defined() ? at(bias, 0, j) : 0; });
    gemm(x, dense, {.transpose_b = true, .accumulate = true}, out);
  }

  void syrk(const Tensor& x, const Tensor& total) override {
    gemm(x, x, {.transpose_a = true, .accumulate = true}, total);
  }

  bool cholesky(const Tensor& a) override {
    for (int64_t i = 0; i < a.rows(); ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        const double rest =
            at(a, i, j) - sum(j, [&](int64_t k) { return double{at(a, i, k)} * at(a, j, k); });
        if (i == j && !(rest > 0)) return false;
        at(a, i, j) = static_cast<float>(i == j ? std::sqrt(rest) : rest / at(a, j, j));
      }
    }
    return true;
  }

  std::vector<float> diagonal(const Tensor& a) override {
    std::vector<float> result(a.rows());
    for (int64_t i = 0; i < a.rows(); ++i) result[i] = at(a, i, i);
    return result;
  }

  void reorder_symmetric(const Tensor& a, std::span<const int32_t> order,
                         std::span<const float> diagonal, const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      const auto [column, row] = std::minmax(order[i], order[j]);
      at(out, i, j) = i == j ? diagonal[i] : at(a, row, column);
    });
  }

  double trace_product(const Tensor& a, const Tensor& b) override {
    double sum = 0;
    for_each_element(a, [&](int64_t i, int64_t j) {
      if (j <= i) sum += (i == j ? 1.0 : 2.0) * at(a, i, j) * at(b, i, j);
    });
    return sum;
  }

  void scale(const Tensor& x, std::span<const float> rows, std::span<const float> columns,
             const Tensor& out) override {
    for_each_element(x, [&](int64_t i, int64_t j) {
      at(out, i, j) =
          at(x, i, j) * (rows.empty() ? 1 : rows[i]) * (columns.empty() ? 1 : columns[j]);
    });
  }

  void hadamard(const Tensor& x, int64_t block, const Tensor& out) override {
    for_each_element(x, [&](int64_t i, int64_t j) {
      double sum = 0;
      for (int64_t k = 0; k < block; ++k) {
        const bool odd = std::popcount(static_cast<uint64_t>(k & j)) % 2 == 1;
        sum += (odd ? -1.0 : 1.0) * at(x, i, j - j % block + k);
      }
      at(out, i, j) = static_cast<float>(sum / std::sqrt(block));
    });
  }

  void summarize_columns(const Tensor& x, const Tensor& out) override {
    fill_zero(out);
    for_each_element(x, [&](int64_t i, int64_t j) {
      const float value = at(x, i, j);
      if (i == 0 || value < at(out, kLeast, j)) at(out, kLeast, j) = value;
      if (i == 0 || value > at(out, kGreatest, j)) at(out, kGreatest, j) = value;
      at(out, kMagnitudes, j) += std::fabs(value);
      at(out, kSquares, j) += value * value;
    });
  }

  Difference difference(const Weight& a, const Weight& b) override {
    Difference result;
    for (int64_t i = 0; i < output_width(a); ++i) {
      for (int64_t j = 0; j < input_width(a); ++j) {
        const double value = weight_at(a, i, j);
        const double gap = std::abs(value - weight_at(b, i, j));
        result += {gap * gap, value * value, gap, gap == 0 ? 0 : 1};
      }
    }
    return result;
  }

  void add(const Tensor& a, const Tensor& b, const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) { at(out, i, j) = at(a, i, j) + at(b, i, j); });
  }

  void normalize(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                 const Tensor& bias, const Tensor& out) override {
    const int64_t width = gain.columns();
    const auto average = [&](auto term) { return sum(width, term) / static_cast<double>(width); };
    for_each_element(out, [&](int64_t i, int64_t j) {
      const float* run = &at(x, i, j - j % width);
      const double mean = kind == NormKind::kRms ? 0 : average([&](int64_t k) { return run[k]; });
      const double variance = average([&](int64_t k) { return std::pow(run[k] - mean, 2); });
      at(out, i, j) = static_cast<float>((at(x, i, j) - mean) / std::sqrt(variance + epsilon) *
                                             at(gain, 0, j % width) +
                                         (bias.defined() ? at(bias, 0, j % width) : 0));
    });
  }

  void activate(Activation activation, const Tensor& x, const Tensor& multiplier,
                const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      at(out, i, j) = static_cast<float>(apply(activation, at(x, i, j)) *
                                         (multiplier.defined() ? at(multiplier, i, j) : 1));
    });
  }

  void rotate(const RotaryShape& shape, const Tensor& x, const Tensor& rotation,
              const Tensor& out) override {
    const int64_t half = rotation.columns() / 2;
    for_each_element(out, [&](int64_t i, int64_t j) {
      const int64_t index = j % shape.head_dim - shape.start;
      at(out, i, j) = at(x, i, j);
      if (index < 0 || index >= 2 * half) return;
      const int64_t pair = shape.interleaved ? index / 2 : index % half;
      const int64_t gap = shape.interleaved ? 1 : half;
      const float partner = index / gap % 2 == 0 ? -at(x, i, j + gap) : at(x, i, j - gap);
      at(out, i, j) = at(x, i, j) * at(rotation, i, pair) + partner * at(rotation, i, half + pair);
    });
  }

  void recurrence(const RecurrenceShape& shape,
                  std::span<const RecurrenceSequence> sequences) override {
    for (const RecurrenceSequence& sequence : sequences) {
      for (int64_t j = 0; j < sequence.out.columns(); ++j)
        recur_in_column(shape, sequence, j / shape.value_dim, j % shape.value_dim);
    }
  }

  void convolve(const Tensor& x, const Tensor& taps, const Tensor& bias,
                const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      const auto term = [&](int64_t tap) { return double{at(taps, tap, j)} * at(x, i + tap, j); };
      at(out, i, j) =
          static_cast<float>(sum(taps.rows(), term) + (bias.defined() ? at(bias, 0, j) : 0));
    });
  }

  void mix_runs(int64_t width, const Tensor& weights, bool transposed, const Tensor& x,
                const Tensor& out) override {
    const int64_t inputs = x.columns() / width;
    const int64_t outputs = out.columns() / width;
    for_each_element(out, [&](int64_t i, int64_t j) {
      at(out, i, j) = static_cast<float>(sum(inputs, [&](int64_t k) {
        const int64_t index = transposed ? k * outputs + j / width : j / width * inputs + k;
        return double{at(weights, i, index)} * at(x, i, k * width + j % width);
      }));
    });
  }

  void dot_runs(int64_t width, const Tensor& a, const Tensor& b, const Tensor& out) override {
    const int64_t runs = b.columns() / width;
    for_each_element(out, [&](int64_t i, int64_t j) {
      at(out, i, j) = static_cast<float>(sum(width, [&](int64_t k) {
        return double{at(a, i, j / runs * width + k)} * at(b, i, j % runs * width + k);
      }));
    });
  }

  void reduce_runs(int64_t width, Reduction reduction, const Tensor& x,
                   const Tensor& out) override {
    for_each_element(out, [&](int64_t i, int64_t j) {
      double total = at(x, i, j % width);
      for (int64_t k = j % width + width; k < x.columns(); k += width)
        total = reduction == Reduction::kSum ? total + at(x, i, k) : std::fmax(total, at(x, i, k));
      at(out, i, j) = static_cast<float>(total);
    });
  }

  void attention(const AttentionShape& shape,
                 std::span<const AttentionSequence> sequences) override {
    for (const AttentionSequence& sequence : sequences) {
      for (int64_t query = 0; query < sequence.queries.rows(); ++query) {
        for (int64_t head = 0; head < shape.heads; ++head) attend(shape, sequence, query, head);
      }
    }
  }

  std::vector<TokenScore> score(const Tensor& logits, const Tensor& reference,
                                std::span<const int32_t> targets) override {
    std::vector<TokenScore> scores(logits.rows());
    for (int64_t i = 0; i < logits.rows(); ++i) {
      const std::vector<double> q = log_softmax(row_of(logits, i));
      scores[i].loss = -q[targets[i]];
      if (!reference.defined()) continue;
      const std::vector<double> p = log_softmax(row_of(reference, i));
      scores[i].reference_loss = -p[targets[i]];
      scores[i].kl = sum(std::ssize(p), [&](int64_t k) { return std::exp(p[k]) * (p[k] - q[k]); });
      scores[i].agrees = arg_max(p) == arg_max(q);
    }
    return scores;
  }

  std::vector<int32_t> sample(const Tensor& logits, float temperature,
                              std::span<const double> draws) override {
    std::vector<int32_t> tokens(logits.rows());
    for (int64_t i = 0; i < logits.rows(); ++i) {
      std::vector<double> row = row_of(logits, i);
      tokens[i] = arg_max(row);
      if (temperature == 0) continue;
      for (double& logit : row) logit /= temperature;
      row = log_softmax(row);
      double passed = 0;
      for (tokens[i] = 0; tokens[i] + 1 < logits.columns(); ++tokens[i]) {
        passed += std::exp(row[tokens[i]]);
        if (passed > draws[i]) break;
      }
    }
    return tokens;
  }

  Range range(const Tensor& x) override {
    Range result;
    for_each_element(x, [&](int64_t i, int64_t j) {
      result += {value_at(x, i, j), value_at(x, i, j)};
    });
    return result;
  }

  void min_max_params(const Tensor& x, const QuantParams& out) override {
    for_each_element(out.scales, [&](int64_t i, int64_t j) {
      out.set(i, j, out.format().min_max(range(out.group_shape.of(x, i, j)), x.dtype()));
    });
  }

  void search_ranges(const Tensor& x, Grid grid, GroupShape group_shape, const RangeSearch& search,
                     std::span<const float> importance, const Tensor& out) override {
    const DType dtype = x.dtype();
    const ScaleFormat format(grid);
    for_each_element(out, [&](int64_t scale_row, int64_t end) {
      const Tensor values = group_shape.of(x, scale_row, end / 2);
      const Range whole = range(values);
      Range best = whole;
      double least = INFINITY;
      for (int64_t k = 0; k < std::ssize(search.factors); ++k) {
        const GroupParams group_params =
            format.decode(format.min_max(search.candidate(whole, k, dtype), dtype));
        double sum = 0;
        for_each_element(values, [&](int64_t i, int64_t j) {
          const float value = value_at(values, i, j);
          const double error =
              grid.value_of(grid.nearest(value, group_params, dtype), group_params, dtype) - value;
          sum += std::pow(std::fabs(error), search.norm) *
                 (importance.empty() ? 1 : importance[end / 2 * group_shape.columns + j]) *
                 (search.by_magnitude ? std::hypot(value, whole.magnitude()) : 1);
        });
        if (sum < least) best = search.candidate(whole, k, dtype);
        least = std::min(least, sum);
      }
      store_float(dtype, out.row(scale_row), end, end % 2 == 0 ? best.low : best.high);
    });
  }

  void search_scales(const ScaleSearch& search, const QuantParams& out) override {
    const ScaleTrials& trials = search.trials;
    for_each_element(out.scales, [&](int64_t row, int64_t group) {
      const Tensor values = out.group_shape.of(search.weights, row, group);
      const Range whole = range(values);
      const auto size = static_cast<int>(values.columns());
      std::vector<float> errors;
      for (int trial = 0; trial < trials.count; ++trial) {
        if (!search.factor.defined()) {
          errors.push_back(
              trials.error(whole, trial, values.row<float>(0), size,
                           search.importance.empty() ? nullptr : &search.importance[group * size]));
          continue;
        }
        const float* given = search.corrections.row<float>(row);
        std::vector<float> corrections(given, given + size);
        const GroupParams tried = trials.format.decode(trials.stored(whole, trial));
        float& loss = errors.emplace_back(0);
        for (int j = size - 1; j >= 0; --j) {
          const float* factors = search.factor.row<float>(j);
          const auto step = trials.swept(tried, at(values, 0, j), corrections[j], factors[j]);
          loss += step.loss;
          for (int i = 0; i < j; ++i) corrections[i] += step.error * factors[i];
        }
      }
      const auto best = std::min_element(errors.begin(), errors.end()) - errors.begin();
      out.set(row, group, trials.stored(whole, static_cast<int>(best)));
    });
  }

  void encode(const Tensor& x, const QuantParams& params, BitLayout layout,
              const Tensor& packed_codes) override {
    const Tensor codes(DType::kI8, x.shape());
    for_each_element(x, [&](int64_t i, int64_t j) {
      codes.row<int8_t>(i)[j] = params.grid.code_of(nearest_point(x, params, i, j));
    });
    pack(codes, layout, packed_codes);
  }

  void fake_quantize(const Tensor& x, const QuantParams& params, const Tensor& out) override {
    for_each_element(x, [&](int64_t i, int64_t j) {
      const float point = nearest_point(x, params, i, j);
      store_float(x.dtype(), out.row(i), j,
                  params.grid.value_of(point, group_params_at(params, i, j), x.dtype()));
    });
  }

  void pack(const Tensor& codes, BitLayout layout, const Tensor& packed_codes) override {
    fill_zero(packed_codes);
    for_each_element(codes, [&](int64_t i, int64_t j) {
      const auto field = static_cast<uint8_t>(codes.row<int8_t>(i)[j] + layout.offset);
      for (int bit = 0; bit < layout.bits; ++bit) {
        const int64_t index = j * layout.bits + bit;
        packed_codes.row<uint8_t>(i)[index / 8] |= ((field >> bit) & 1) << (index % 8);
      }
    });
  }

  void unpack(const Tensor& packed_codes, BitLayout layout, const Tensor& codes) override {
    for_each_element(codes, [&](int64_t i, int64_t j) {
      codes.row<int8_t>(i)[j] = code_at(packed_codes, layout, i, j);
    });
  }

  void tabulate(const QuantParams& params, int64_t first_row, const Tensor& scales,
                const Tensor& zero_points) override {
    for_each_element(scales, [&](int64_t group, int64_t row) {
      const GroupParams group_params =
          params.at((first_row + row) / params.group_shape.rows, group);
      at(scales, group, row) = group_params.scale;
      at(zero_points, group, row) = group_params.zero;
    });
  }

  void sweep(std::span<const SweepBlock> blocks) override {
    for (const SweepBlock& block : blocks) {
      const int64_t count = block.weights.rows();
      for (int64_t out = 0; out < block.weights.columns(); ++out) {
        for (int64_t j = count - 1; j >= 0; --j) {
          double correction = at(block.corrections, j, out);
          for (int64_t i = j + 1; i < count; ++i) {
            correction += double{at(block.weights, i, out)} * at(block.factor, i, j);
          }
          float& weight = at(block.weights, j, out);
          const GroupParams group_params{at(block.scales, block.groups[j], out),
                                         at(block.zero_points, block.groups[j], out)};
          if (block.keeps_zeros && weight == 0) correction = 0;
          const auto target = static_cast<float>(weight + correction / at(block.factor, j, j));
          const float point = block.grid.nearest(target, group_params, DType::kF32);
          block.codes.row<int8_t>(j)[out] = block.grid.code_of(point);
          weight -= block.grid.value_of(point, group_params, block.decoded_type);
        }
      }
    }
  }
};

}  // namespace

}  // namespace burnish::reference

std::unique_ptr<burnish::Backend> burnish::make_reference_backend() {
  return std::make_unique<reference::ReferenceBackend>();
}
