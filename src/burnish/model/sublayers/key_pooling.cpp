// A token's row holds its keys, its gates and its RoPE table. While a sequence is decoded, the
// cache keeps the rows that a later window needs.

#include "model/sublayers/key_pooling.h"

namespace burnish {

void KeyPoolingSpec::outline(Outline& outline) const {
  if (norm) outline.norms.push_back(*norm);
  if (!position_bias.empty()) outline.add_tensor(position_bias, {rate, inputs()});
}

KeyPooling::KeyPooling(Backend& backend, const Parameters& parameters, const KeyPoolingSpec& spec)
    : spec_(spec), norm_(parameters.norm(backend, spec.norm)) {
  if (!spec.position_bias.empty()) position_bias_ = parameters.tensor(backend, spec.position_bias);
}

// Returns the rows of the window that overlaps the first one. Their gates give them no weight.
Tensor KeyPooling::before_start(Backend& backend, int64_t columns) const {
  std::vector<float> values(columns);
  std::fill_n(values.begin() + spec_.inputs(), spec_.inputs(), -1e30F);
  return ops::scale(backend, ops::ones(backend, {spec_.rate, columns}), {}, values);
}

Tensor KeyPooling::pool(ComputeContext compute, const Tensor& tokens, int64_t windows) const {
  const int64_t rate = spec_.rate;
  const int64_t width = spec_.width;
  const auto by_window = [&](int64_t row, int64_t column) {
    const Tensor part =
        tokens.slice_rows(row, row + windows * rate).slice_columns(column, column + width);
    return ops::contiguous(compute, part).reshape({windows, rate * width});
  };
  const auto members = [&](int64_t column) {
    if (!spec_.overlaps) return by_window(0, column);
    return ops::join_columns(compute, {by_window(0, column), by_window(rate, column + width)});
  };
  Tensor pooled = members(0);
  if (position_bias_.defined()) {
    const Tensor weights = ops::softmax_across_runs(compute, width, members(spec_.inputs()));
    pooled = ops::sum_runs(compute, width, ops::multiply(compute, pooled, weights));
  } else {
    pooled = ops::sum_runs(compute, width, pooled, 1 / static_cast<float>(rate));
  }
  if (norm_) pooled = (*norm_)(compute, pooled);
  if (!spec_.rotary) return pooled;
  std::vector<int32_t> starts;
  for (int64_t i = 0; i < windows; ++i)
    starts.push_back(static_cast<int32_t>((spec_.overlaps ? i + 1 : i) * rate));
  const Tensor rotation =
      tokens.slice_columns(tokens.columns() - spec_.rotary->table.size(), tokens.columns());
  return ops::rotate(compute, spec_.rotary->shape, pooled,
                     ops::gather_rows(compute.backend, rotation, starts));
}

std::vector<Tensor> KeyPooling::operator()(const BlockContext& context, const Tensor& keys,
                                           const Tensor& gates) const {
  const ComputeContext& compute = context.compute;
  const int64_t rate = spec_.rate;
  std::vector<Tensor> parts = {keys};
  if (position_bias_.defined()) {
    std::vector<int32_t> places;
    for (const Segment& segment : context.batch.segments) {
      for (int64_t i = 0; i < std::ssize(segment.ids); ++i)
        places.push_back(static_cast<int32_t>((segment.position + i) % rate));
    }
    parts.push_back(ops::add(compute, gates, ops::gather_rows(compute, position_bias_, places)));
  }
  if (spec_.rotary) parts.push_back(spec_.rotary->own(context.batch.rotation));
  const Tensor all = ops::join_columns(compute, parts);

  std::vector<Tensor> result;
  for (const auto& [segment, rows] : context.batch.segment_rows()) {
    Tensor earlier;
    if (segment.position > 0) {
      earlier = segment.cache->state(spec_.name).convolution;
    } else if (spec_.overlaps) {
      earlier = before_start(compute.backend, all.columns());
    }
    Tensor tokens = all.slice_rows(rows.begin, rows.end);
    if (earlier.defined()) tokens = ops::join_rows(compute, {earlier, tokens});
    const int64_t windows = (segment.position % rate + rows.size()) / rate;
    Tensor& pooled = result.emplace_back(windows > 0 ? pool(compute, tokens, windows) : Tensor());
    if (segment.cache == nullptr) continue;
    segment.cache->state(spec_.name).convolution =
        windows * rate < tokens.rows()
            ? ops::copy(compute, tokens.slice_rows(windows * rate, tokens.rows()))
            : Tensor();
    pooled = segment.cache->extend(compute.untaped(), spec_.name, segment.position / rate, pooled);
  }
  return result;
}

}  // namespace burnish
