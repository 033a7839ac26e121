// Matches an adapter's tensors with the base model's, and plans how each merged tensor is computed.

#include "model/adapters/merge.h"

#include <algorithm>
#include <array>

#include "base/hash.h"
#include "base/text.h"
#include "model/adapters/adapter_tensors.h"
#include "model/adapters/tensor_names.h"
#include "model/adapters/token_tables.h"
#include "model/families/family.h"
#include "ops/ops.h"
#include "quant/names/architecture.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

// The parameters of one module, in the order in which transformers registers them. peft wraps the
// module once for each targeted parameter, in this order, and does not save the parameters' names.
constexpr auto kParameterOrder = std::to_array<std::string_view>(
    {"weight", "gate_up_proj", "gate_up_proj_bias", "up_proj", "down_proj", "down_proj_bias"});

constexpr const char* kCheckTheBase = "Check that this is the adapter's base model.";

void require_dense(const Checkpoint& base) {
  const Json section = quantization_section(base.config());
  if (leftover_quantization(base)) return;
  if (section.is_empty() && read_quantization(base).dialect == nullptr) return;
  const bool qlora = section["quant_method"].equals("bitsandbytes") ||
                     section.contains("load_in_4bit") || section.contains("load_in_8bit");
  throw InputError(
      "{} is {}, and an adapter can only be merged into dense weights. Give the dense base model "
      "as MODEL, and the adapter with --adapter.",
      base.place(), qlora ? "a bitsandbytes checkpoint, as QLoRA uses" : "quantized or pruned");
}

// A LoRA layer and the parameter that it changes.
struct LayerTarget {
  AdapterTensors::Layer layer;
  std::string parameter;
  StoredParameter stored;
  bool is_stack = false;
  LoraPair pair;
};

class MergePlanner {
 public:
  MergePlanner(Backend& backend, const Checkpoint& base, const Adapter& adapter)
      : backend_(backend),
        base_(base),
        architecture_(base.config()),
        adapter_(adapter),
        config_(adapter.config),
        spec_(describe_if_supported(base)),
        tables_(base, spec_ ? &*spec_ : nullptr),
        names_(base) {
    if (const std::optional<TensorInfo> head = tables_.absent_head()) names_.add(*head);
  }

  /// Returns the merged model's config.
  Json plan(const AdapterTensors& tensors, Log& log) {
    // Saved parameters come first, because they may have new shapes and the LoRA updates apply on
    // top of them.
    for (const bool copies : {false, true}) {
      for (const AdapterTensors::Saved& saved : tensors.saved) {
        if (saved.is_copy == copies) add_saved(saved);
      }
      if (!copies) share_saved_table();
    }
    for (const auto& [module, wrappers] : tensors.layers) add_layers(module, wrappers);
    for (const auto& [module, tensor] : tensors.token_rows) add_tokens(module, tensor);

    const std::string& head = tables_.head();
    if (!changes_tied_tables()) return tables_.merged_config(steps_, true, log);
    share_tokens();
    const bool same = are_same(steps_for(tables_.embedding()), steps_for(head));
    Json config = tables_.merged_config(steps_, same, log);
    if (same) {
      steps_[head] = steps_.at(tables_.embedding());
      steps_[head].result.name = head;
      if (base_.find(head) == nullptr) steps_.erase(head);
    }
    return config;
  }

  [[nodiscard]] const std::map<std::string, MergeSteps>& steps() const { return steps_; }

 private:
  [[nodiscard]] const TensorInfo& info(const std::string& tensor) const {
    return adapter_.tensors.at(tensor);
  }
  [[nodiscard]] std::string place(const std::string& tensor) const {
    return adapter_.tensors.place_of(tensor);
  }

  // `tensor` is the adapter's tensor that changes the parameter.
  [[nodiscard]] StoredParameter find(const std::string& parameter,
                                     const std::string& tensor) const {
    if (std::optional<StoredParameter> found = names_.find(parameter)) return *found;
    if (config_.task_type.ends_with("_CLS") || config_.task_type == "QUESTION_ANS") {
      throw InputError(
          "{} belongs to a head for the task {}, which the base model {} does not have. Load the "
          "adapter with peft, call merge_and_unload(), and compress the saved result.",
          place(tensor), config_.task_type, base_.place());
    }
    throw InputError("{} changes `{}`, but {} has no such tensor. {}", place(tensor), parameter,
                     base_.place(), kCheckTheBase);
  }

  // Returns a tensor's merge steps, which start as a plain read of the base model. A tied LM head
  // that is not stored reads the embedding.
  MergeSteps& steps_for(const std::string& name) {
    const auto [entry, added] = steps_.try_emplace(name);
    MergeSteps& steps = entry->second;
    if (!added) return steps;
    steps.source = base_.find(name) != nullptr ? name : tables_.embedding();
    steps.result = base_.at(steps.source);
    steps.result.name = name;
    if (steps.result.shape.size() > 1)
      steps.columns = std::max<int64_t>(steps.result.shape.back(), 1);
    return steps;
  }

  // Like `steps_for`, but throws unless the tensor is BF16, F16 or F32, which arithmetic needs.
  MergeSteps& float_steps_for(const std::string& name) {
    MergeSteps& steps = steps_for(name);
    if (!is_weight_type(steps.result.dtype)) {
      throw InputError("{}: `{}` is {}, and an adapter can only be merged into BF16, F16 or F32.",
                       base_.place(), name, name_of(steps.result.dtype));
    }
    return steps;
  }

  [[noreturn]] void reject_shape(const std::string& tensor, const std::string& parameter,
                                 const Shape& shape) const {
    throw InputError("{} has shape {}, which does not fit `{}` of shape {} in {}. {}",
                     place(tensor), to_string(info(tensor).shape), parameter, to_string(shape),
                     base_.place(),
                     tables_.has_token_rows(parameter)
                         ? "If the vocabulary was resized for training, save the adapter with "
                           "save_embedding_layers=True."
                         : kCheckTheBase);
  }

  void start_from_saved(const std::string& name, const AdapterTensors::Saved& saved,
                        int64_t offset) {
    const TensorInfo& tensor = info(saved.tensor);
    MergeSteps& steps = is_weight_type(tensor.dtype) ? float_steps_for(name) : steps_for(name);
    if (!is_weight_type(tensor.dtype) && tensor.dtype != steps.result.dtype) {
      throw InputError("{} is {}, but `{}` is {} in {}. {}", place(saved.tensor),
                       name_of(tensor.dtype), name, name_of(steps.result.dtype), base_.place(),
                       kCheckTheBase);
    }
    if (const auto [earlier, added] = saved_.emplace(std::pair(name, saved.is_copy), saved.tensor);
        !added && !adapter_.tensors.identical(earlier->second, saved.tensor)) {
      throw InputError("{} and `{}` both replace `{}`, and they differ. Save the adapter again.",
                       place(saved.tensor), earlier->second, name);
    }
    steps.source = saved.tensor;
    steps.source_in_adapter = true;
    steps.source_offset = offset;
  }

  void add_saved(const AdapterTensors::Saved& saved) {
    const StoredParameter stored = find(saved.parameter, saved.tensor);
    const Shape& shape = info(saved.tensor).shape;
    Shape expected = stored.shape;
    if (tables_.has_token_rows(stored.tensor) && element_count(shape) > 0 && !shape.empty() &&
        !expected.empty())
      expected[0] = shape[0];
    if (shape != expected) reject_shape(saved.tensor, saved.parameter, stored.shape);
    for (const StoredParameter::Part& part : stored.parts)
      start_from_saved(part.tensor, saved, (part.expert * shape[1] + part.first_row) * shape[2]);
    if (stored.tensor.empty()) return;
    start_from_saved(stored.tensor, saved, 0);
    steps_.at(stored.tensor).result.shape = shape;
  }

  [[nodiscard]] bool changes_tied_tables() const {
    return (steps_.contains(tables_.embedding()) || steps_.contains(tables_.head())) &&
           tables_.is_tied();
  }

  // If the adapter saves the weight of only one of two tied modules, the other module gets it too.
  void share_saved_table() {
    const std::string& embedding = tables_.embedding();
    if (steps_.contains(embedding) == steps_.contains(tables_.head()) || !tables_.is_tied()) return;
    const auto [from, to] = steps_.contains(embedding) ? std::pair(embedding, tables_.head())
                                                       : std::pair(tables_.head(), embedding);
    steps_[to] = steps_.at(from);
    steps_[to].result.name = to;
  }

  // Returns the parameters of a module that `target_parameters` names, from the innermost wrapper
  // outwards.
  [[nodiscard]] std::vector<std::string> targeted_parameters(const std::string& module) const {
    std::set<std::pair<int64_t, std::string>> found;
    for (const std::string& target : config_.target_parameters) {
      const std::string leaf = target.substr(target.rfind('.') + 1);
      const std::string name = fmt::format("{}.{}", module, leaf);
      if (("." + name).ends_with("." + target) && names_.find(name))
        found.emplace(std::ranges::find(kParameterOrder, leaf) - kParameterOrder.begin(), name);
    }
    if (found.size() > 1 && found.rbegin()->first == std::ssize(kParameterOrder)) {
      throw InputError(
          "The adapter targets several parameters of {}, and Burnish cannot tell which LoRA layer "
          "belongs to `{}`. Merge it with peft's merge_and_unload(), and compress the result.",
          module, found.rbegin()->second);
    }
    return map_to_vector(found, [](const auto& entry) { return entry.second; });
  }

  void add_layers(const std::string& module,
                  const std::map<int64_t, AdapterTensors::Layer>& wrappers) {
    std::vector<std::string> parameters = targeted_parameters(module);
    const bool targeted = !parameters.empty();
    if (!targeted) parameters.push_back(module + ".weight");
    if (parameters.size() != wrappers.size()) {
      throw InputError("{} has {} for {}, but target_parameters implies {}. {}",
                       (adapter_.folder / kAdapterWeightsFile).string(),
                       count_of(std::ssize(wrappers), "LoRA layer"), module, parameters.size(),
                       kCheckTheBase);
    }
    std::vector<LayerTarget> targets;
    for (const auto& [depth, layer] : wrappers) {
      LayerTarget& target = targets.emplace_back();
      target.layer = layer;
      target.parameter = parameters[parameters.size() - targets.size()];
      target.stored = find(target.parameter, layer.a);
      target.is_stack = target.stored.shape.size() == 3 && info(layer.a).shape.size() == 2;
      target.pair = pair_of(layer, targeted ? target.parameter : module,
                            target.is_stack ? target.stored.shape[0] : 1);
    }
    for (const LayerTarget& target : targets) {
      if (target.is_stack) {
        add_stack(target, stacks_are_transposed(targets));
      } else {
        add_matrix(target);
      }
      if (!target.layer.bias.empty()) add_bias(module, target.layer, target.pair.scale);
    }
  }

  [[nodiscard]] LoraPair pair_of(const AdapterTensors::Layer& layer, const std::string& name,
                                 int64_t experts) const {
    const int64_t rank = config_.rank_of(name);
    const Shape& a = info(layer.a).shape;
    const Shape& b = info(layer.b).shape;
    if (a.size() < 2 || b.size() < 2 || a[0] != rank * experts || element_count(b) / b[0] != a[0]) {
      throw InputError(
          "{} has shape {} and its lora_B has {}, but {} gives it a rank of {}{}. Check that the "
          "two files belong together.",
          place(layer.a), to_string(a), to_string(b), kAdapterConfigFile, rank,
          experts == 1 ? "" : " for each of " + count_of(experts, "expert"));
    }
    return {layer.a, layer.b, experts, rank, static_cast<float>(config_.scale_of(name))};
  }

  // Throws unless B A, or its transpose, is [rows, columns].
  void require_product(const LoraPair& pair, bool transposed, int64_t rows, int64_t columns,
                       const std::string& parameter, const Shape& shape) const {
    if (transposed) std::swap(rows, columns);
    if (info(pair.b).shape[0] != rows) reject_shape(pair.b, parameter, shape);
    if (element_count(info(pair.a).shape) / info(pair.a).shape[0] != columns)
      reject_shape(pair.a, parameter, shape);
  }

  void add_update(MergeSteps& steps, const MergeSteps::Update& update) const {
    if (!steps.updates.empty() && steps.updates[0].pair.a != update.pair.a) {
      throw InputError("{} and `{}` both change `{}`. Save the adapter again.",
                       place(update.pair.a), steps.updates[0].pair.a, steps.result.name);
    }
    steps.updates.push_back(update);
  }

  // Whether a linear layer's weight is [inputs, outputs], as in GPT-2's Conv1D. peft decides this
  // for each layer by its class, so the config's flag counts only for an unknown architecture.
  [[nodiscard]] bool is_conv1d(const std::string& tensor) const {
    if (architecture_.has_conv1d()) return tensor.find(".c_") != std::string::npos;
    return !spec_ && config_.fan_in_fan_out && tensor != tables_.head();
  }

  // Plans the update of a linear layer, an embedding or a convolution. All axes of a convolution's
  // weight after the first count as inputs.
  void add_matrix(const LayerTarget& target) {
    const auto& [layer, parameter, stored, is_stack, pair] = target;
    if (stored.tensor.empty() || stored.shape.size() < 2 || element_count(stored.shape) == 0)
      reject_shape(pair.a, parameter, stored.shape);
    MergeSteps& steps = float_steps_for(stored.tensor);
    const Shape& shape = steps.result.shape;
    steps.columns = element_count(shape) / shape[0];
    const bool transposed = layer.embedding || is_conv1d(stored.tensor);
    require_product(pair, transposed, shape[0], steps.columns, stored.tensor, shape);
    add_update(steps, {.pair = pair, .transposed = transposed, .rows = shape[0]});
    steps.magnitudes = layer.magnitudes;
    if (!layer.magnitudes.empty() &&
        element_count(info(layer.magnitudes).shape) != info(pair.b).shape[0])
      reject_shape(layer.magnitudes, stored.tensor, shape);
  }

  // Whether B A is the transpose of an expert's matrix. The shapes decide, unless the matrix is
  // square. All stacks of a module have the same orientation, and two of them are never both
  // square.
  [[nodiscard]] bool stacks_are_transposed(const std::vector<LayerTarget>& targets) const {
    for (const LayerTarget& target : targets) {
      const Shape& shape = target.stored.shape;
      if (target.is_stack && shape[1] != shape[2]) return info(target.pair.b).shape[0] == shape[2];
    }
    return config_.predates_expert_layouts || architecture_.has_transposed_stacks();
  }

  void add_stack(const LayerTarget& target, bool transposed) {
    const auto& [layer, parameter, stored, is_stack, pair] = target;
    if (config_.dora || config_.lora_bias) {
      throw InputError(
          "{} is for a stack of experts, for which peft supports neither DoRA nor lora_bias.",
          place(layer.a));
    }
    const int64_t rows = stored.shape[1];
    require_product(pair, transposed, rows, stored.shape[2], parameter, stored.shape);
    for (const auto& [tensor, expert, first_row] : stored.parts) {
      MergeSteps& steps = float_steps_for(tensor);
      add_update(steps, {pair, expert, transposed, 0, steps.rows(), first_row});
    }
    for (int64_t expert = 0; expert < pair.experts && !stored.tensor.empty(); ++expert)
      add_update(float_steps_for(stored.tensor), {pair, expert, transposed, expert * rows, rows});
  }

  void add_bias(const std::string& module, const AdapterTensors::Layer& layer, float scale) {
    const std::optional<StoredParameter> stored = names_.find(module + ".bias");
    if (!stored || stored->tensor.empty()) {
      throw InputError(
          "{} is a bias (lora_bias), but {} has none in {} to add it to. peft cannot merge that "
          "either, so serve the adapter unmerged.",
          place(layer.bias), module, base_.place());
    }
    MergeSteps& steps = float_steps_for(stored->tensor);
    if (info(layer.bias).shape != steps.result.shape)
      reject_shape(layer.bias, stored->tensor, steps.result.shape);
    steps.bias = layer.bias;
    steps.bias_scale = scale;
  }

  void add_tokens(const std::string& module, const std::string& tensor) {
    const StoredParameter stored = find(module + ".weight", tensor);
    if (stored.shape.size() != 2) reject_shape(tensor, module, stored.shape);
    MergeSteps& steps = float_steps_for(stored.tensor);
    const std::vector<int64_t>* tokens = config_.tokens_of(module);
    // A tied head's rows are sometimes saved too, although the config lists only the embedding.
    if (tokens == nullptr && stored.tensor == tables_.head())
      tokens = config_.tokens_of(without_weight(tables_.embedding()));
    if (tokens == nullptr || info(tensor).shape != Shape{std::ssize(*tokens), steps.columns}) {
      throw InputError(
          "{} has shape {}, which does not match trainable_token_indices in {}. Check that the two "
          "files belong together.",
          place(tensor), to_string(info(tensor).shape), kAdapterConfigFile);
    }
    steps.token_rows = tensor;
    for (int64_t i = 0; i < std::ssize(*tokens); ++i) steps.tokens[(*tokens)[i]] = i;
    if (const int64_t last = steps.tokens.rbegin()->first; last >= steps.rows()) {
      throw InputError(
          "{} trains token {}, but `{}` has only {}. If the vocabulary was resized for training, "
          "save the adapter with save_embedding_layers=True.",
          place(tensor), last, stored.tensor, count_of(steps.rows(), "row"));
    }
  }

  // peft gives the embedding's trainable tokens to a tied head that has none of its own.
  void share_tokens() {
    const MergeSteps& embedding = steps_for(tables_.embedding());
    MergeSteps& head = steps_for(tables_.head());
    if (!head.tokens.empty() || has_copy(head)) return;
    head.token_rows = embedding.token_rows;
    head.tokens = embedding.tokens;
  }

  [[nodiscard]] bool has_copy(const MergeSteps& steps) const {
    return saved_.contains({steps.result.name, true});
  }

  [[nodiscard]] bool is_transpose(const std::string& first, const std::string& second) const {
    const Shape& shape = info(first).shape;
    if (shape.size() != 2 || info(second).shape != Shape{shape[1], shape[0]}) return false;
    const Tensor transposed = ops::transpose(backend_, adapter_.tensors.read(first));
    return backend_.difference(transposed, adapter_.tensors.read(second)).count == 0;
  }

  // Whether the tied embedding and LM head are still equal after merging. Without
  // ensure_weight_tying, peft trains their copies and their LoRA layers separately, so the values
  // need not be compared.
  [[nodiscard]] bool are_same(const MergeSteps& embedding, const MergeSteps& head) const {
    if (embedding.tokens != head.tokens || embedding.source_in_adapter != head.source_in_adapter ||
        embedding.updates.size() != head.updates.size())
      return false;
    const bool trained_apart = has_copy(embedding) || has_copy(head) || !head.updates.empty();
    if (trained_apart && !config_.ensure_weight_tying) return false;
    const auto differ = [&](const std::string& first, const std::string& second) {
      return first != second && !adapter_.tensors.identical(first, second);
    };
    if ((head.source_in_adapter && differ(head.source, embedding.source)) ||
        differ(head.token_rows, embedding.token_rows))
      return false;
    if (head.updates.empty()) return true;
    const LoraPair& first = embedding.updates[0].pair;
    const LoraPair& second = head.updates[0].pair;
    return !config_.dora && first.scale == second.scale && is_transpose(first.a, second.b) &&
           is_transpose(first.b, second.a);
  }

  Backend& backend_;
  const Checkpoint& base_;
  Architecture architecture_;
  const Adapter& adapter_;
  const AdapterConfig& config_;
  std::optional<DecoderSpec> spec_;
  TokenTables tables_;
  TensorNames names_;
  std::map<std::string, MergeSteps> steps_;
  /// The adapter's tensor that replaces a stored tensor, keyed by the stored name and by whether it
  /// is a trained copy.
  std::map<std::pair<std::string, bool>, std::string> saved_;
};

}  // namespace

MergedModel merge_adapter(Backend& backend, const Checkpoint& base, const Adapter& adapter,
                          const fs::path& tokenizer_folder, Log& log) {
  require_dense(base);
  const AdapterTensors tensors(adapter);
  MergePlanner planner(backend, base, adapter);
  Hash stamp;
  stamp.add(adapter.config_text);
  stamp.add(adapter.tensors.stamp());
  Checkpoint::Adaptation adaptation{adapter.folder, tokenizer_folder, stamp.text()};
  adaptation.config = planner.plan(tensors, log);
  const auto merged =
      std::make_shared<MergedTensors>(backend, base, adapter.tensors, planner.steps());
  for (const auto& [name, steps] : planner.steps()) adaptation.tensors.push_back(steps.result);
  adaptation.read = std::bind_front(&MergedTensors::read, merged);
  log.note("Merging the LoRA adapter in {}, which changes {} of {}.", adapter.folder.string(),
           count_of(std::ssize(adaptation.tensors), "tensor"), base.place());
  return {base.adapted(adaptation), merged->cache_bytes()};
}

}  // namespace burnish
