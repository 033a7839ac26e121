#include "pipeline/output/zeros.h"

#include <numeric>

#include "execution/slab_passes.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

struct Zeros {
  int64_t zeros = 0;
  int64_t elements = 0;

  Zeros& operator+=(Zeros other) {
    return *this = {zeros + other.zeros, elements + other.elements};
  }
};

std::map<std::string, Slice> slices_of(const Source& source) {
  Log silent;
  const LayerIndex layer_index = index_layers(source, silent);
  std::map<std::string, Slice> slices;
  for (const LinearLayer* layer : layer_index.layers()) slices.emplace(layer->name, layer->weight);
  return slices;
}

// `before` may be undefined.
Zeros check_rows(Backend& backend, const std::string& name, Structure structure,
                 const Tensor& before, const Tensor& after) {
  const Tensor values = ops::to_float(backend, after);
  const int64_t count = ops::count_nonzeros(backend, values);
  const auto require_within = [&](const Tensor& mask, const char* fault) {
    if (ops::count_nonzeros(backend, ops::masked(backend, values, mask)) == count) return;
    throw std::logic_error(fmt::format("{} was written {}", name, fault));
  };
  if (before.defined())
    require_within(ops::nonzero_mask(backend, before), "with values where it had been pruned");
  if (const auto [removed, group] = structure; group > 0)
    require_within(ops::keep_largest(backend, values, {1, group}, group - removed),
                   "without its N:M pattern");
  return {element_count(values.shape()) - count, element_count(values.shape())};
}

}  // namespace

double check_zeros(Context& context, const Source& before, const Source& after,
                   const std::map<std::string, Structure>& pruned,
                   const std::set<std::string>& free) {
  if (pruned.empty()) return 0;
  const std::map<std::string, Slice> earlier = slices_of(before);
  const std::map<std::string, Slice> later = slices_of(after);
  std::vector<SlabPass<Zeros>> passes;
  for (const auto& entry : pruned) {
    if (!later.contains(entry.first)) continue;  // The expert has been dropped.
    const Slice& first = earlier.at(entry.first);
    const Slice& second = later.at(entry.first);
    passes.push_back(
        {first.rows(), first.columns(), std::lcm(first.slab_unit(), second.slab_unit()),
         [&](int64_t begin, int64_t end) {
           const Tensor fixed = free.contains(entry.first)
                                    ? Tensor()
                                    : first.read(context.host, *before.weights, begin, end);
           return check_rows(context.host, entry.first, entry.second, fixed,
                             second.read(context.host, *after.weights, begin, end));
         }});
  }
  context.log.begin("checking the zeros");
  Zeros total;
  for (const Zeros& zeros : run_slab_passes(context.log, own_slab_passes(context.ranks, passes)))
    total += zeros;
  total = context.ranks.total(total);
  return static_cast<double>(total.zeros) / static_cast<double>(total.elements);
}

}  // namespace burnish
