#include <algorithm>

#include "base/text.h"
#include "check/soundness.h"
#include "execution/slab_passes.h"
#include "ops/ops.h"
#include "quant/configs/sparsity_config.h"

namespace burnish {
namespace {

// Tools round the sparsity that they declare, and do not all count the same tensors.
constexpr double kSparsityTolerance = 0.02;

struct Count {
  int64_t elements = 0;
  int64_t nonzeros = 0;
  int64_t misplaced = 0;  // Nonzeros in excess of the N:M pattern.

  Count& operator+=(const Count& other) {
    return *this = {elements + other.elements, nonzeros + other.nonzeros,
                    misplaced + other.misplaced};
  }
  [[nodiscard]] double sparsity() const {
    return elements == 0 ? 0 : 1 - static_cast<double>(nonzeros) / static_cast<double>(elements);
  }
};

Count count_rows(Backend& backend, const Tensor& rows, Structure structure) {
  Count count{element_count(rows.shape()), ops::count_nonzeros(backend, rows)};
  const auto [removed, group] = structure;
  if (group == 0 || rows.columns() % group != 0) return count;
  if (structure == Structure{2, 4} && mark_rows(backend, kBitmask24, rows)) return count;
  const Tensor values = ops::to_float(backend, rows);
  const Tensor kept = ops::keep_largest(backend, values, {1, group}, group - removed);
  count.misplaced =
      count.nonzeros - ops::count_nonzeros(backend, ops::masked(backend, values, kept));
  return count;
}

// A declaration without targets covers all the blocks' linear layers.
bool is_covered(const DeclaredSparsity& declared, const LinearLayer& layer) {
  const auto matches_layer = [&](const Target& target) {
    return target.selector.matches(layer.name, kLinearClass) ||
           target.selector.matches(layer.stored_name, kLinearClass);
  };
  // Tools do not list a tied head, vision towers or routers in `ignore`.
  return layer.role == Role::kLinear && std::ranges::none_of(declared.ignore, matches_layer) &&
         (declared.targets.empty() || std::ranges::any_of(declared.targets, matches_layer));
}

void compare_storage(const Source& source, const LinearLayer& layer, bool covered,
                     Findings& findings) {
  const BitmaskFormat* format = source.weights->quantization().sparse_format;
  const StoredWeight& weight = layer.weight.weight();
  // Packed words are never stored sparse.
  if (format == nullptr || layer.role != Role::kLinear ||
      source.checkpoint().find(weight.name) == nullptr || weight.shape.size() != 2 ||
      is_stored_sparse(source.checkpoint(), layer.stored_name) == covered) {
    return;
  }
  findings.add(rules::kSparsity.about("storage"), layer.name,
               "{}: {} is {}stored as {}, although the lists of `sparsity_config` say otherwise.",
               source.checkpoint().place(), layer.name, covered ? "not " : "", format->name);
}

}  // namespace

void scan_sparsity(Context& context, const Source& source, const LayerIndex& layer_index,
                   Findings& findings) {
  const std::optional<DeclaredSparsity> stated = read_sparsity(source.checkpoint().config());
  if (!stated) return;
  const DeclaredSparsity& declared = *stated;
  std::vector<const LinearLayer*> layers = layer_index.layers();
  std::erase_if(layers, [](const LinearLayer* layer) { return layer->role != Role::kLinear; });
  std::vector<SlabPass<Count>> passes;
  for (const LinearLayer* layer : layers) {
    const Slice& slice = layer->weight;
    const Structure structure = is_covered(declared, *layer) ? declared.structure : Structure();
    passes.push_back({slice.rows(), slice.columns(), slice.slab_unit(),
                      [&, structure](int64_t begin, int64_t end) {
                        const Tensor rows = slice.read(context.host, *source.weights, begin, end);
                        return count_rows(context.host, rows, structure);
                      }});
    context.log.expect(slab_pass_cost(slice.rows() * slice.columns()));
  }
  context.log.begin("counting zeros");
  const std::vector<Count> counts = run_slab_passes(context.log, passes);

  const std::string place = source.checkpoint().place();
  Count all;
  Count covered;
  for (size_t i = 0; i < layers.size(); ++i) {
    const LinearLayer& layer = *layers[i];
    const bool covers = is_covered(declared, layer);
    compare_storage(source, layer, covers, findings);
    all += counts[i];
    if (covers) covered += counts[i];
    if (counts[i].misplaced == 0) continue;
    findings.add(rules::kSparsity.about("structure"), layer.name,
                 "{}: the config declares {} sparsity, but {} has {} beyond that pattern.", place,
                 Sparsity::of(declared.structure).description(), layer.name,
                 count_of(counts[i].misplaced, "weight"));
  }
  if (const double measured = std::max(all.sparsity(), covered.sparsity());
      all.elements > 0 && measured < declared.share - kSparsityTolerance) {
    findings.add(rules::kSparsity.about("share"), "global_sparsity",
                 "{}: the config declares a global_sparsity of {:.1f}%, but only {:.1f}% of the "
                 "linear layers' weights are zero.",
                 place, 100 * declared.share, 100 * measured);
  }
}

}  // namespace burnish
