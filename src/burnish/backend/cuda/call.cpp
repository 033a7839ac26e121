#include "backend/cuda/call.h"

#include <cstring>

#include "base/error.h"

namespace burnish::cuda {
namespace {

PlacementsView layout_of(const Placements& placements) {
  const bool one_group = !placements.scales.defined() || placements.groups() == 1;
  return {.grid = placements.grid,
          .regular = one_group || (placements.part.columns % PlacementsView::kRun == 0 &&
                                   !placements.column_groups.defined()),
          .global_scale = placements.global_scale,
          .min_nested_scale = placements.min_nested_scale,
          .band_rows = Divisor(placements.part.rows),
          .group_columns = Divisor(placements.part.columns)};
}

}  // namespace

Call::~Call() noexcept(false) {
  if (std::uncaught_exceptions() > exceptions_) return;
  for (const auto& [result, home] : results_) {
    const Tensor copy = result.host();
    for (int64_t i = 0; i < home.rows(); ++i)
      std::memcpy(home.row(i), copy.row(i), home.row_bytes());
  }
}

Tensor Call::reading(const Tensor& x) {
  return x.defined() && x.on_host() ? held_.emplace_back(gpu_.upload(x)) : x;
}

Tensor Call::writing(const Tensor& x) {
  if (!x.defined() || !x.on_host()) return x;
  const Tensor room = gpu_.empty(DType::kU8, {x.storage_bytes()});
  return results_.emplace_back(x.over(room.storage(), &gpu_), x).first;
}

Tensor Call::updating(const Tensor& x) {
  return x.defined() && x.on_host() ? results_.emplace_back(gpu_.upload(x), x).first : x;
}

PlacementsView Call::in(const Placements& placements) {
  PlacementsView view = layout_of(placements);
  view.scales = in(placements.scales);
  view.zero_points = in(placements.zero_points);
  view.column_groups = in(placements.column_groups).row<int32_t>(0);
  return view;
}

PlacementsView Call::out(const Placements& placements) {
  PlacementsView view = layout_of(placements);
  view.scales = out(placements.scales);
  view.zero_points = out(placements.zero_points);
  return view;
}

WeightView Call::weight(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) return {in(std::get<Tensor>(weight))};
  return {in(packed->streams),
          true,
          packed->placements.decoded_type(),
          packed->fields,
          in(packed->placements),
          in(packed->placements.table)};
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

}  // namespace burnish::cuda
