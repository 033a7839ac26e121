#include "pipeline/planning/storage_plan.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "pipeline/planning/conversion_plan.h"
#include "quant/configs/sparsity_config.h"
#include "recipe/matcher.h"

namespace burnish {
namespace {

using LayerSet = std::set<const LinearLayer*>;

bool is_usual(const LinearLayer& layer) {
  return layer.role == Role::kLinear || layer.role == Role::kHead;
}

// Without targets: those that might gain.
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

// Why the format cannot hold a layer, whatever its values. Empty if it can.
std::string misfit(const SparseStorage& storage, const LinearLayer& layer,
                   const std::optional<QuantizedLayer>& quantized) {
  const StoredWeight& weight = layer.weight.weight();
  if (weight.shape.size() != 2) return "no sparse format holds a stack of experts";
  if (storage.bitmask == nullptr) {
    return quantized ? marlin24_misfit(*quantized)
                     : "marlin-24 holds only quantized layers, as of W4A16";
  }
  if (quantized && quantized->tensor(TensorRole::kCodes).name != quantized->name("weight")) {
    return "a bitmask holds dense weights or a byte for each code, as of W8A8 or FP8, and "
           "marlin-24 "
           "those of W4A16";
  }
  if (!quantized && layer.conv1d && storage.bitmask->two_of_four)
    return "its weight is stored [in, out], where the fours do not lie side by side; "
           "sparse-bitmask holds it";
  if (!quantized && weight.name != layer.stored_name + ".weight")
    return "a tied head has no tensor of its own";
  return "";
}

SparsityConfig describe(const BitmaskFormat* format, const LayerIndex& layer_index,
                        const LayerSet& stored) {
  SparsityConfig config{format};
  const auto is_linear = [](const LinearLayer* layer) {
    return is_usual(*layer) && !layer->conv1d;
  };
  const bool by_class = std::all_of(stored.begin(), stored.end(), is_linear);
  if (by_class) config.targets = {kLinearClass};
  std::set<std::string> rest(layer_index.spared.begin(), layer_index.spared.end());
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

class Choice {
 public:
  Choice(const std::vector<SparseStorage>& storages, const Source& source, Log& log)
      : first_(storages[0]), source_(source), layer_index_(index_layers(source, log)) {
    Matcher matcher(source, layer_index_, log);
    for (const SparseStorage& storage : storages) {
      for (const LinearLayer* layer : match(storage, layer_index_, matcher)) {
        wanted_.insert(layer);
        if (!storage.targets.empty()) named_.insert(layer);
      }
    }
  }

  Plan plan(const Counter& counter, Log& log) {
    choose(counter);
    for (const auto& [reason, names] : declined_) {
      log.warn("{} leaves {} as {}: {}.", first_.place, list_of(names, 2),
               names.size() > 1 ? "they are" : "it is", reason);
    }
    if (!gainless_.empty())
      log.note("Not sparse enough to gain by {}: {}.", first_.format(), list_of(gainless_, 2));

    Plan plan = first_.bitmask != nullptr || stored_.empty() ? plan_copy() : plan_marlin(log);
    if (stored_.empty()) return plan;
    for (const LinearLayer* layer : stored_) plan.sparse_modules.push_back(layer->name);
    SparsityConfig config = describe(first_.bitmask, layer_index_, stored_);
    config.global_sparsity = 1 - static_cast<double>(nonzeros_) / static_cast<double>(elements_);
    config.two_of_four = all_paired_;
    plan.config = with_sparsity(plan.config, config);
    plan.global_sparsity = config.global_sparsity;
    return plan;
  }

 private:
  void choose(const Counter& counter) {
    std::vector<const LinearLayer*> counted;
    std::vector<const StoredWeight*> weights;
    for (const LinearLayer* layer : layer_index_.layers()) {
      const std::string reason = misfit(first_, *layer, layer->weight.weight().layer);
      if (reason.empty() && (wanted_.contains(layer) || layer->role == Role::kLinear)) {
        counted.push_back(layer);
        weights.push_back(&layer->weight.weight());
      } else if (named_.contains(layer) ||
                 (wanted_.contains(layer) && layer->role == Role::kLinear)) {
        declined_[reason].push_back(layer->name);
      }
    }
    const std::vector<NonzeroCounts> censuses = counter(weights);
    for (size_t i = 0; i < counted.size(); ++i) judge(*counted[i], censuses[i]);
  }

  void judge(const LinearLayer& layer, const NonzeroCounts& census) {
    const StoredWeight& weight = layer.weight.weight();
    const int64_t count = std::reduce(census.counts.begin(), census.counts.end());
    const int64_t elements = element_count(weight.shape);

    // No one expects a dense head to be stored sparse.
    const bool expected = layer.role == Role::kLinear || looks_pruned(count, elements);
    const bool paired = first_.bitmask == nullptr || first_.bitmask->two_of_four;
    if (expected) {
      nonzeros_ += count;
      elements_ += elements;
    }
    if (!wanted_.contains(&layer)) return;
    if (paired && !census.two_of_four) {
      if (expected) declined_["storage never prunes, and that is not 2:4"].push_back(layer.name);
      return;
    }
    if (first_.bitmask != nullptr) {
      Plan::Sparse sparse{{first_.bitmask, layer.stored_name, source_.checkpoint().at(weight.name),
                           paired ? elements / 2 : count},
                          {0}};
      if (!named_.contains(&layer) &&
          bytes_of(sparse.tensor.layout()) >= sparse.tensor.dense.bytes()) {
        if (expected) gainless_.push_back(layer.name);
        return;
      }
      for (const int64_t own : census.counts)
        sparse.starts.push_back(sparse.starts.back() + (paired ? weight.columns() / 2 : own));
      sparse_.push_back(sparse);
    }
    stored_.insert(&layer);
    all_paired_ = all_paired_ && census.two_of_four;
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
    return plan_conversion(source_, &compressed_tensors_dialect(), RuntimeChoice::kNone, log,
                           [&](QuantizedLayer& layer) {
                             if (!modules.contains(layer.module)) return;
                             layer.encoding.format = &marlin24_format();
                             layer.dtype = DType::kF16;
                           });
  }

  const SparseStorage& first_;
  const Source& source_;
  LayerIndex layer_index_;
  LayerSet wanted_;
  LayerSet named_;
  LayerSet stored_;
  std::vector<Plan::Sparse> sparse_;
  std::map<std::string, std::vector<std::string>> declined_;  // By the reason.
  std::vector<std::string> gainless_;
  int64_t nonzeros_ = 0;
  int64_t elements_ = 0;
  bool all_paired_ = true;
};

}  // namespace

NonzeroCounts& NonzeroCounts::operator+=(const NonzeroCounts& other) {
  counts.insert(counts.end(), other.counts.begin(), other.counts.end());
  two_of_four = two_of_four && other.two_of_four;
  return *this;
}

std::vector<SelectorMatch> check_storage(const SparseStorage& storage, const Source& source,
                                         const Plan* before, Log& log) {
  if (before == nullptr && storage.bitmask != nullptr && !source.weights->quantized().empty() &&
      source.weights->quantization().dialect != &compressed_tensors_dialect()) {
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
    const std::string reason = misfit(
        storage, *layer, before != nullptr ? planned[layer->name] : layer->weight.weight().layer);
    if (reason.empty()) return matcher.record();
    if (first_reason.empty()) first_reason = reason;
  }
  throw InputError("{} would store nothing as {}: {}.", storage.place, storage.format(),
                   first_reason.empty() ? "every layer is ignored" : first_reason);
}

Plan plan_storage(const std::vector<SparseStorage>& storages, const Source& source,
                  const Counter& counter, Log& log) {
  return Choice(storages, source, log).plan(counter, log);
}

}  // namespace burnish
