#include "backend/cuda/call.h"

#include <cstring>

#include "base/error.h"

namespace burnish::cuda {
namespace {

QuantParamsView layout_of(const QuantParams& params) {
  const bool one_group = !params.scales.defined() || params.groups() == 1;
  return {.format = params.format(),
          .regular = one_group || (params.group_shape.columns % QuantParamsView::kRun == 0 &&
                                   !params.column_groups.defined()),
          .group_rows = Divisor(params.group_shape.rows),
          .group_columns = Divisor(params.group_shape.columns)};
}

}  // namespace

Call::~Call() noexcept(false) {
  if (std::uncaught_exceptions() > exceptions_) return;
  for (const auto& [result, destination] : results_) {
    const Tensor copy = result.host();
    for (int64_t i = 0; i < destination.rows(); ++i)
      std::memcpy(destination.row(i), copy.row(i), destination.row_bytes());
  }
}

Tensor Call::reading(const Tensor& x) {
  return x.defined() && x.on_host() ? held_.emplace_back(gpu_.upload(x)) : x;
}

Tensor Call::writing(const Tensor& x) {
  if (!x.defined() || !x.on_host()) return x;
  const Tensor buffer = gpu_.empty(DType::kU8, {x.storage_bytes()});
  return results_.emplace_back(x.over(buffer.storage(), &gpu_), x).first;
}

Tensor Call::updating(const Tensor& x) {
  return x.defined() && x.on_host() ? results_.emplace_back(gpu_.upload(x), x).first : x;
}

QuantParamsView Call::in(const QuantParams& params) {
  QuantParamsView view = layout_of(params);
  view.scales = in(params.scales);
  view.zero_points = in(params.zero_points);
  view.column_groups = in(params.column_groups).row<int32_t>(0);
  return view;
}

QuantParamsView Call::out(const QuantParams& params) {
  QuantParamsView view = layout_of(params);
  view.scales = out(params.scales);
  view.zero_points = out(params.zero_points);
  return view;
}

WeightView Call::weight(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) return {in(std::get<Tensor>(weight))};
  return {in(packed->packed_codes),
          true,
          packed->params.decoded_type(),
          packed->layout,
          in(packed->params),
          in(packed->params.table)};
}

void Call::run(const Kernel& kernel, int64_t blocks) {
  BURNISH_ASSERT(blocks * kBlock <= INT32_MAX);  // Threads are numbered in 32 bits.
  if (blocks > 0) gpu_.launch(kernel, static_cast<int>(blocks));
}

Matrix Call::view_of(const Tensor& x) {
  BURNISH_ASSERT(!(x.defined() && x.on_host()) && std::max(x.rows(), x.row_bytes()) <= INT32_MAX);
  return {x.storage().get(),
          x.stride() * size_of(x.dtype()),
          static_cast<int>(x.rows()),
          static_cast<int>(x.columns()),
          static_cast<int>(x.row_bytes()),
          x.dtype()};
}

const void* Call::send(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  const std::shared_ptr<std::byte> borrowed(std::shared_ptr<void>(),
                                            const_cast<std::byte*>(bytes.data()));
  return in(Tensor(DType::kU8, {std::ssize(bytes)}, borrowed)).data;
}

bool is_per_tensor(const Tensor& x, GroupShape group_shape) {
  return x.rows() > 1 && element_count(group_shape.count_in(x.rows(), x.columns())) == 1;
}

GroupTeams group_teams(const Tensor& x, GroupShape group_shape) {
  const Shape count = group_shape.count_in(x.rows(), x.columns());
  const int64_t rows = std::min(group_shape.rows, x.rows());
  const Chunks<16> chunks(rows, std::min(group_shape.columns, x.columns()));
  return {Teams::sharing(element_count(count), chunks.count), Divisor(count[1]),
          static_cast<int>(rows), chunks};
}

}  // namespace burnish::cuda
