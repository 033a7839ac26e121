#include "execution/collectives.h"

#include "ops/ops.h"

namespace burnish {

void all_reduce(Backend& backend, Ranks& ranks, const Tensor& x, int to) {
  if (ranks.count() == 1) return;
  if (ranks.has_communicator()) {
    const Tensor values = backend.upload(x);
    ranks.sum(values, to);
    if (x.on_host()) backend.copy(values, x);
    return;
  }
  const Tensor values = x.host();
  ranks.sum({values.row<float>(0), values.bytes().size() / sizeof(float)}, to);
  if (!x.on_host()) backend.copy(values, x);
}

Tensor gather_columns(Backend& backend, Ranks& ranks, const Tensor& x) {
  std::vector<Tensor> parts;
  if (ranks.has_communicator()) {
    for (const std::vector<int64_t>& width : ranks.gather_lists(std::vector{x.columns()})) {
      const auto from = static_cast<int>(parts.size());
      parts.push_back(from == ranks.own() ? backend.upload(ops::contiguous(backend, x))
                                          : backend.empty(DType::kF32, {x.rows(), width[0]}));
      ranks.broadcast(parts.back(), from);
    }
    return ops::join_columns(backend, parts);
  }
  const Tensor own = ops::contiguous(backend, x).host();
  for (const std::string& bytes : ranks.gather({own.row<char>(0), own.bytes().size()})) {
    const int64_t columns = std::ssize(bytes) / size_of(DType::kF32) / x.rows();
    const Tensor& part = parts.emplace_back(backend.staging(DType::kF32, {x.rows(), columns}));
    std::copy(bytes.begin(), bytes.end(), part.row<char>(0));
  }
  return ops::join_columns(backend, parts);
}

void broadcast(Backend& backend, Ranks& ranks, Tensor& x, int from) {
  if (ranks.count() == 1) return;
  Shape shape = x.shape();
  DType dtype = x.dtype();
  ranks.broadcast_list(shape, from);
  ranks.broadcast_value(dtype, from);
  if (shape.empty()) return void(x = {});
  const bool sends = from == ranks.own();
  if (ranks.has_communicator()) {
    if (!sends) x = backend.empty(dtype, shape);
    return ranks.broadcast(backend.upload(ops::contiguous(backend, x)), from);
  }
  const Tensor values = sends ? ops::contiguous(backend, x).host() : backend.staging(dtype, shape);
  ranks.broadcast(values.bytes(), from);
  if (!sends) x = backend.upload(values);
}

void broadcast(Backend& backend, Ranks& ranks, Weight& weight, int from) {
  bool dense = std::holds_alternative<Tensor>(weight);
  ranks.broadcast_value(dense, from);
  if (from != ranks.own()) weight = dense ? Weight(Tensor()) : Weight(PackedWeight());
  if (dense) return broadcast(backend, ranks, std::get<Tensor>(weight), from);
  auto& [streams, fields, columns, params] = std::get<PackedWeight>(weight);
  ranks.broadcast_value(fields, from);
  ranks.broadcast_value(columns, from);
  ranks.broadcast_value(params.grid, from);
  ranks.broadcast_value(params.group_shape, from);
  ranks.broadcast_value(params.global_scale, from);
  for (Tensor* x : {&streams, &params.scales, &params.zero_points, &params.column_groups})
    broadcast(backend, ranks, *x, from);
}

}  // namespace burnish
