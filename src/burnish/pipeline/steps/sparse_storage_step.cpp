// Stores pruned layers in a sparse format. No weight changes, so a layer that does not suit the
// format stays as it is, with a message.

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "execution/slab_passes.h"
#include "pipeline/planning/conversion_plan.h"
#include "pipeline/steps/step.h"
#include "quant/configs/sparsity_config.h"
#include "recipe/matcher.h"
#include "recipe/recipe_text.h"

namespace burnish {
namespace {

using LayerSet = std::set<const LinearLayer*>;

struct StoragePlan : Plan {
  int64_t sparse_layers = 0;
  double global_sparsity = 0;
};

// The number of non-zero values or codes in each row of a weight.
struct NonzeroCounts {
  std::vector<int64_t> counts;
  bool two_of_four = true;

  // Appends the counts of later rows.
  NonzeroCounts& operator+=(const NonzeroCounts& other) {
    counts.insert(counts.end(), other.counts.begin(), other.counts.end());
    two_of_four = two_of_four && other.two_of_four;
    return *this;
  }
};

// The dense values, or the codes.
Tensor stored_rows(Backend& backend, const StoredWeights& source, const StoredWeight& weight,
                   int64_t begin, int64_t end) {
  const Weight rows = source.read_rows(backend, weight, begin, end);
  const auto* packed = std::get_if<PackedWeight>(&rows);
  if (packed == nullptr) return std::get<Tensor>(rows);
  const bool bytes = packed->layout == kWholeBytes && size_of(packed->packed_codes.dtype()) == 1;
  return bytes ? packed->packed_codes : ops::unpack(backend, *packed).codes;
}

std::vector<NonzeroCounts> count_nonzeros(Context& context, const StoredWeights& source,
                                          const std::vector<const StoredWeight*>& weights) {
  std::vector<SlabPass<NonzeroCounts>> passes;
  for (const StoredWeight* weight : weights) {
    passes.push_back(
        {weight->rows(), weight->columns(), Slice(*weight).slab_unit(),
         [&, weight](int64_t begin, int64_t end) {
           const Tensor rows = stored_rows(context.host, source, *weight, begin, end);
           const std::vector<int64_t> starts = ops::mark_nonzeros(context.host, rows).starts;
           NonzeroCounts nonzeros{{}, mark_rows(context.host, kBitmask24, rows).has_value()};
           for (size_t i = 1; i < starts.size(); ++i)
             nonzeros.counts.push_back(starts[i] - starts[i - 1]);
           return nonzeros;
         }});
  }
  context.log.begin("counting zeros");
  return run_slab_passes(context.log, passes);
}

// Without targets, every layer but the embedding is a candidate.
LayerSet match(const SparseStorage& storage, const LayerIndex& layer_index, Matcher& matcher) {
  LayerSet layers;
  for (const Target& target : storage.targets) {
    for (const auto& hit : matcher.require(target, Matcher::Reach::kBlocks))
      layers.insert(hit.module->layer);
  }
  for (const LinearLayer* layer : layer_index.layers()) {
    if (storage.targets.empty() && layer->role != Role::kEmbedding) layers.insert(layer);
  }
  const auto ignored = matcher.ignored(storage.ignore);
  std::erase_if(layers, [&](const LinearLayer* layer) { return ignored.contains(layer->name); });
  return layers;
}

// The reason why the format cannot hold a layer, whatever its values, or an empty string.
std::string storage_obstacle(const SparseStorage& storage, const LinearLayer& layer,
                             const std::optional<QuantizedLayer>& quantized) {
  const StoredWeight& weight = layer.weight.weight();
  if (weight.shape.size() != 2) return "no sparse format holds a stack of experts";
  if (storage.bitmask == nullptr) {
    return quantized ? marlin24_incompatibility(*quantized)
                     : "marlin-24 holds only quantized layers, such as W4A16";
  }
  if (quantized && quantized->tensor(TensorRole::kCodes).name != quantized->name("weight")) {
    return "a bitmask holds only dense weights or one-byte codes, such as W8A8 or FP8; for W4A16, "
           "use marlin-24";
  }
  if (!quantized && layer.conv1d && storage.bitmask->two_of_four)
    return "its weight is stored [in, out], where the groups of four are not contiguous; "
           "sparse-bitmask holds it";
  if (!quantized && weight.name != layer.stored_name + ".weight")
    return "a tied head has no tensor of its own";
  return "";
}

SparsityConfig sparsity_config_of(const BitmaskFormat* format, const LayerIndex& layer_index,
                                  const LayerSet& stored) {
  SparsityConfig config{format};
  const auto is_linear = [](const LinearLayer* layer) {
    return (layer->role == Role::kLinear || layer->role == Role::kHead) && !layer->conv1d;
  };
  const bool by_class = std::all_of(stored.begin(), stored.end(), is_linear);
  if (by_class) config.targets = {kLinearClass};
  std::set<std::string> rest(layer_index.ignored.begin(), layer_index.ignored.end());
  for (const LinearLayer* layer : layer_index.layers()) {
    if (stored.contains(layer)) {
      rest.erase(layer->name);
      if (!by_class) config.targets.push_back(layer->name);
    } else if (layer->role != Role::kEmbedding) {
      rest.insert(layer->name);
    }
  }
  if (by_class) config.ignore.assign(rest.begin(), rest.end());
  return config;
}

class StoragePlanner {
 public:
  StoragePlanner(const std::vector<SparseStorage>& storages, const Source& source, Log& log)
      : first_(storages[0]), source_(source), layer_index_(index_layers(source, log)) {
    Matcher matcher(source, layer_index_, log);
    for (const SparseStorage& storage : storages) {
      for (const LinearLayer* layer : match(storage, layer_index_, matcher)) {
        wanted_.insert(layer);
        if (!storage.targets.empty()) named_.insert(layer);
      }
    }
  }

  StoragePlan plan(Context& context, Log& log) {
    choose(context);
    for (const auto& [reason, names] : declined_) {
      log.warn("{} leaves {} as {}: {}.", first_.place, list_of(names, 2),
               names.size() > 1 ? "they are" : "it is", reason);
    }
    if (!not_smaller_.empty())
      log.note("Too few zeros for {} to save space: {}.", first_.format(),
               list_of(not_smaller_, 2));

    StoragePlan plan{first_.bitmask != nullptr || stored_.empty() ? plan_copy() : plan_marlin(log)};
    if (stored_.empty()) return plan;
    plan.sparse_layers = std::ssize(stored_);
    SparsityConfig config = sparsity_config_of(first_.bitmask, layer_index_, stored_);
    config.global_sparsity = 1 - static_cast<double>(nonzeros_) / static_cast<double>(elements_);
    config.two_of_four = all_two_of_four_;
    plan.config = with_sparsity(plan.config, config);
    plan.global_sparsity = config.global_sparsity;
    return plan;
  }

 private:
  void choose(Context& context) {
    std::vector<const LinearLayer*> counted;
    std::vector<const StoredWeight*> weights;
    for (const LinearLayer* layer : layer_index_.layers()) {
      const std::string reason = storage_obstacle(first_, *layer, layer->weight.weight().layer);
      if (reason.empty() && (wanted_.contains(layer) || layer->role == Role::kLinear)) {
        counted.push_back(layer);
        weights.push_back(&layer->weight.weight());
      } else if (named_.contains(layer) ||
                 (wanted_.contains(layer) && layer->role == Role::kLinear)) {
        declined_[reason].push_back(layer->name);
      }
    }
    const std::vector<NonzeroCounts> counts = count_nonzeros(context, *source_.weights, weights);
    for (size_t i = 0; i < counted.size(); ++i) consider(*counted[i], counts[i]);
  }

  void consider(const LinearLayer& layer, const NonzeroCounts& nonzeros) {
    const StoredWeight& weight = layer.weight.weight();
    const int64_t count = std::reduce(nonzeros.counts.begin(), nonzeros.counts.end());
    const int64_t elements = element_count(weight.shape);

    // A head that was not pruned stays dense without a message.
    const bool expected = layer.role == Role::kLinear || looks_pruned(count, elements);
    const bool needs_two_of_four = first_.bitmask == nullptr || first_.bitmask->two_of_four;
    if (expected) {
      nonzeros_ += count;
      elements_ += elements;
    }
    if (!wanted_.contains(&layer)) return;
    if (needs_two_of_four && !nonzeros.two_of_four) {
      const char* reason = "the zeros are not in a 2:4 pattern, and storage never prunes";
      if (expected) declined_[reason].push_back(layer.name);
      return;
    }
    if (first_.bitmask != nullptr) {
      Plan::Sparse sparse{{first_.bitmask, layer.stored_name, source_.checkpoint().at(weight.name),
                           needs_two_of_four ? elements / 2 : count},
                          {0}};
      if (!named_.contains(&layer) &&
          bytes_of(sparse.tensor.layout()) >= sparse.tensor.dense.bytes()) {
        if (expected) not_smaller_.push_back(layer.name);
        return;
      }
      for (const int64_t own : nonzeros.counts)
        sparse.starts.push_back(sparse.starts.back() +
                                (needs_two_of_four ? weight.columns() / 2 : own));
      sparse_.push_back(sparse);
    }
    stored_.insert(&layer);
    all_two_of_four_ = all_two_of_four_ && nonzeros.two_of_four;
  }

  [[nodiscard]] Plan plan_copy() const {
    Plan plan{.sparse = sparse_, .config = without_sparsity(source_.checkpoint().config())};
    std::set<std::string> replaced;
    for (const Plan::Sparse& sparse : sparse_) {
      replaced.insert(sparse.tensor.dense.name);
      for (const TensorInfo& part : sparse.tensor.layout()) plan.other_output.push_back(part);
    }
    for (const TensorInfo& tensor : source_.checkpoint().tensors()) {
      if (replaced.contains(tensor.name)) continue;
      plan.copied.push_back({tensor, tensor.name});
      plan.dense_output.push_back(tensor);
    }
    return plan;
  }

  [[nodiscard]] Plan plan_marlin(Log& log) const {
    std::set<std::string> modules;
    for (const LinearLayer* layer : stored_) modules.insert(layer->stored_name);
    return plan_conversion(source_, &kCompressedTensorsDialect, RuntimeChoice::kNone, log,
                           [&](QuantizedLayer& layer) {
                             if (!modules.contains(layer.module)) return;
                             layer.encoding.format = &kMarlin24Format;
                             layer.dtype = DType::kF16;
                           });
  }

  const SparseStorage& first_;
  const Source& source_;
  LayerIndex layer_index_;
  LayerSet wanted_;  // The layers that the recipe selects.
  LayerSet named_;   // The layers that it selects by explicit `targets`.
  LayerSet stored_;  // The layers that get the sparse format.
  std::vector<Plan::Sparse> sparse_;
  std::map<std::string, std::vector<std::string>> declined_;  // Layer names, by the reason.
  std::vector<std::string> not_smaller_;
  int64_t nonzeros_ = 0;
  int64_t elements_ = 0;
  bool all_two_of_four_ = true;
};

// Throws InputError if a selector matches nothing, or if the format can hold none of the layers as
// the plan `before` leaves them. `before` is null if no other step has run.
std::vector<SelectorMatch> check_storage(const SparseStorage& storage, const Source& source,
                                         const Plan* before, Log& log) {
  if (before == nullptr && storage.bitmask != nullptr && !source.weights->quantized().empty() &&
      source.weights->quantization().dialect != &kCompressedTensorsDialect) {
    throw InputError(
        "{} needs the layout of compressed-tensors. Run `burnish convert --to compressed-tensors` "
        "first.",
        storage.place);
  }
  std::map<std::string, std::optional<QuantizedLayer>> planned;
  for (size_t i = 0; before != nullptr && i < before->sets.size(); ++i) {
    for (const Plan::Layer& layer : before->sets[i].layers) planned[layer.name] = layer.target;
  }
  const LayerIndex layer_index = index_layers(source, log);
  Matcher matcher(source, layer_index, log);
  const LayerSet layers = match(storage, layer_index, matcher);
  std::string first_reason;
  for (const LinearLayer* layer : layer_index.layers()) {
    if (!layers.contains(layer) || (layer->role == Role::kHead && layers.size() > 1)) continue;
    const std::string reason = storage_obstacle(
        storage, *layer, before != nullptr ? planned[layer->name] : layer->weight.weight().layer);
    if (reason.empty()) return matcher.record();
    if (first_reason.empty()) first_reason = reason;
  }
  throw InputError("{} would store nothing as {}: {}.", storage.place, storage.format(),
                   first_reason.empty() ? "every layer is ignored" : first_reason);
}

void require_two_of_four(const SparseStorage& storage, const PrunedStructures& pruned) {
  const auto is_two_of_four = [](const auto& entry) {
    const auto [removed, group] = entry.second;
    return group > 0 && 4 % group == 0 && 2 * removed >= group;
  };
  if (pruned.empty() || std::ranges::any_of(pruned, is_two_of_four)) return;
  throw InputError(
      "{}: {} holds only 2:4 weights, and this job prunes in another way. Prune to 2:4, or use {}.",
      storage.place, storage.format(), kBitmask.name);
}

void add_to_result(const StoragePlan& plan, const Source& source, CompressResult& result) {
  result.sparse_layers += plan.sparse_layers;
  result.sparsity = plan.global_sparsity;
  if (!plan.sets.empty()) return count_encodings(plan, result);
  double quantized = 0;
  for (const StoredWeight* weight : source.weights->quantized())
    quantized += static_cast<double>(element_count(weight->shape));
  for (const auto& [tensor, starts] : plan.sparse) {
    ++result.encodings[std::string(tensor.format->name)];
    if (!source.weights->find(tensor.dense.name)->layer) {
      result.dense_bytes -= tensor.dense.bytes();
    } else if (result.quantized_layers > 0) {
      result.bits_per_weight +=
          8 * static_cast<double>(bytes_of(tensor.layout()) - tensor.dense.bytes()) / quantized;
    }
  }
}

// The layout depends on where the zeros are, so it is planned only when the step runs.
class SparseStorageStep final : public Step {
 public:
  SparseStorageStep(std::vector<SparseStorage> storages, const JobRequest& request)
      : Step(request), storages_(std::move(storages)) {}

  StepSummary plan(const StepInput& input) override {
    StepSummary summary;
    for (const SparseStorage& storage : storages_) {
      if (storage.bitmask != &kBitmask) require_two_of_four(storage, input.pruned);
      for (SelectorMatch& match : check_storage(storage, input.source, input.previous, log()))
        summary.selectors.push_back(std::move(match));
      summary.recipe += to_yaml(storage);
    }
    is_only_step_ = input.index == 0 && storages_.size() == request().recipe.storage.size();
    return summary;
  }

  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override {
    return {.cost = 3 * slab_pass_cost(input.input_bytes / 2)};
  }

  JobResult run(StepContext& context, const Source& input, JobResult result) override {
    const StoragePlan plan = StoragePlanner(storages_, input, log()).plan(context.job, log());
    const SparseStorage& first = storages_[0];
    if (plan.sparse_layers > 0) {
      log().warn(
          "Current releases of vLLM and transformers refuse or misread {}. `burnish convert --to "
          "compressed-tensors` writes a copy that they load.",
          first.format());
    } else {
      const std::string fault = fmt::format("{}: no layer has the sparsity pattern that {} needs.",
                                            first.place, first.format());
      // After other steps this is only a warning, so that hours of work are not lost.
      if (is_only_step_) throw InputError("{} Storage never prunes: add --sparsity.", fault);
      log().warn("{}", fault);
    }
    context.writer.begin(input, plan);
    add_to_result(plan, input, result.summary);
    return result;
  }

 private:
  std::vector<SparseStorage> storages_;
  bool is_only_step_ = false;
};

}  // namespace

// All of the `storages` have one format.
std::unique_ptr<Step> make_step(const std::vector<SparseStorage>& storages,
                                const JobRequest& request) {
  return std::make_unique<SparseStorageStep>(storages, request);
}

}  // namespace burnish
