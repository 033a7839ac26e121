#include "pipeline/output/zeros.h"

#include "base/error.h"
#include "execution/slab_passes.h"

namespace burnish {
namespace {

struct Zeros {
  int64_t zeros = 0;
  int64_t elements = 0;

  Zeros& operator+=(Zeros other) {
    return *this = {zeros + other.zeros, elements + other.elements};
  }
};

// The dense values, or the codes.
Tensor stored_rows(Backend& backend, const StoredWeights& source, const StoredWeight& weight,
                   int64_t begin, int64_t end) {
  const Weight rows = source.read_rows(backend, weight, begin, end);
  const auto* packed = std::get_if<PackedWeight>(&rows);
  if (packed == nullptr) return std::get<Tensor>(rows);
  const bool bytes = packed->fields == kWholeBytes && size_of(packed->streams.dtype()) == 1;
  return bytes ? packed->streams : ops::unpack(backend, *packed).codes;
}

std::map<std::string, Slice> slices_of(const Source& source) {
  Log guesses;
  const LayerIndex layer_index = index_layers(source, guesses);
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

std::vector<NonzeroCounts> take_census(Job& job, const StoredWeights& source,
                                       const std::vector<const StoredWeight*>& weights) {
  std::vector<SlabPass<NonzeroCounts>> passes;
  for (const StoredWeight* weight : weights) {
    passes.push_back({weight->rows(), weight->columns(), Slice(*weight).slab_unit(),
                      [&, weight](int64_t begin, int64_t end) {
                        const Tensor rows = stored_rows(job.host, source, *weight, begin, end);
                        const std::vector<int64_t> starts =
                            ops::mark_nonzeros(job.host, rows).starts;
                        NonzeroCounts census{{}, mark_rows(job.host, kBitmask24, rows).has_value()};
                        for (size_t i = 1; i < starts.size(); ++i)
                          census.counts.push_back(starts[i] - starts[i - 1]);
                        return census;
                      }});
  }
  job.log.begin("counting zeros");
  return run_slab_passes(job.log, passes);
}

double check_zeros(Job& job, const Source& before, const Source& after,
                   const std::map<std::string, Structure>& pruned,
                   const std::set<std::string>& free) {
  if (pruned.empty()) return 0;
  const std::map<std::string, Slice> earlier = slices_of(before);
  const std::map<std::string, Slice> later = slices_of(after);
  std::vector<SlabPass<Zeros>> passes;
  for (const auto& entry : pruned) {
    if (!later.contains(entry.first)) continue;  // An expert that has been dropped.
    const Slice& first = earlier.at(entry.first);
    const Slice& second = later.at(entry.first);
    passes.push_back(
        {first.rows(), first.columns(), std::lcm(first.slab_unit(), second.slab_unit()),
         [&](int64_t begin, int64_t end) {
           const Tensor fixed = free.contains(entry.first)
                                    ? Tensor()
                                    : first.read(job.host, *before.weights, begin, end);
           return check_rows(job.host, entry.first, entry.second, fixed,
                             second.read(job.host, *after.weights, begin, end));
         }});
  }
  job.log.begin("checking the zeros");
  Zeros total;
  for (const Zeros& zeros : run_slab_passes(job.log, own_slab_passes(job.ranks, passes)))
    total += zeros;
  total = job.ranks.total(total);
  return static_cast<double>(total.zeros) / static_cast<double>(total.elements);
}

}  // namespace burnish
