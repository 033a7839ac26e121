#include "pipeline/planning/plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "model/tied_head.h"
#include "pipeline/planning/runtime_plan.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

class LayoutBuilder {
 public:
  LayoutBuilder(Plan& plan, const Source& source, const ComputedTensors& computed)
      : plan_(plan), source_(source), computed_(computed) {
    for (const Plan::Set& set : plan.sets) {
      for (const Plan::Layer& layer : set.layers) add_quantized(layer);
    }
    for (const Plan::Decoded& edited : plan.decoded) {
      const StoredWeight& weight = edited.source.weight();
      replaced_.insert(&weight);
      plan.dense_output.push_back({edited.name, weight.dtype, weight.shape});
    }
  }

  // Returns the source's layout of experts, if the output has another.
  std::optional<ExpertLayout> lay_out_experts(const LayerIndex& layer_index,
                                              const Dialect* dialect) {
    std::map<std::string, std::vector<const LinearLayer*>> blocks;
    for (const std::vector<LinearLayer>& set : layer_index.sets) {
      for (const LinearLayer& layer : set) {
        if (is_expert(layer.stored_name)) blocks[experts_of(layer.stored_name)].push_back(&layer);
      }
    }
    const InferenceRuntimes targets = plan_.runtime.targets(source_.architecture);
    const std::string_view storage =
        storage_beside_experts(plan_.sets.empty() ? nullptr : &plan_.sets[0].encoding());
    const auto is_quantized = [&](const LinearLayer* layer) {
      return quantized_.contains(layer->stored_name);
    };
    const auto moves = std::make_shared<ExpertMoves>();
    std::optional<ExpertLayout> changed;
    for (const auto& [experts, current] : expert_layouts(source_, layer_index)) {
      ExpertLayout layout;
      if (std::erase_if(blocks[experts], is_quantized) > 0) {
        plan_.experts.quantized = true;
        // No loader takes a block whose experts are partly in stacks.
        if (layout != current) moves->add(source_, experts, blocks[experts], layout);
      } else {
        layout = choose_dense_layout(source_, current, targets, storage);
        if (layout != current && !moves->add(source_, experts, blocks[experts], layout))
          layout = current;
        plan_.experts.dense_layouts[experts] = layout;
      }
      if (layout != current) changed = current;
    }
    for (const auto& [name, tensor] : moves->tensors) {
      replaced_.insert(&tensor.source.weight());
      if (tensor.place) in_stacks_.emplace(name, *tensor.place);
    }
    plan_.experts.moves = moves;
    plan_.experts.joined = plan_.experts.quantized && dialect == &kCompressedTensorsDialect &&
                           !targets.empty() && targets[0]->joins_experts(source_.architecture);
    return changed;
  }

  // Adds the moved experts' tensors that the step does not compute.
  void add_moved_experts() {
    std::map<std::pair<const StoredWeight*, int64_t>, std::vector<std::string>> groups;
    for (const auto& [name, tensor] : plan_.experts.moves->tensors) {
      if (written_.contains(name)) continue;
      add_written({name, tensor.source.weight().dtype, tensor.shape});
      if (tensor.place) {
        groups[{&tensor.place->weight(), tensor.place->index_in_stack()}].push_back(name);
      } else {
        plan_.decoded.push_back({tensor.source, name});
      }
    }
    for (auto& group : groups) plan_.experts.restacked.push_back(std::move(group.second));
    std::ranges::sort(plan_.experts.restacked);  // Every rank must have the same order.
  }

  // Adds the dense tensors that the step writes from edited blocks.
  void add_edited(const Model& model) {
    const Parameters& parameters = model.parameters();
    const auto add = [&](const std::string& module, bool bias, const Shape& shape) {
      const StoredWeight& stored = parameters.stored(module, bias);
      const std::string name = bias ? parameters.bias_name(module) : parameters.weight_name(module);
      // A quantized expert's bias has left its stack, and is listed already.
      const bool listed =
          quantized_.contains(parameters.stored_name(module)) && (!bias || stored.name != name);
      if (!listed) add_written({name, stored.dtype, shape});
    };
    for (int64_t i = 0; i < computed_.edited_blocks; ++i) {
      const BlockSpec& block = model.spec().block(i);
      if (block.is_projector()) continue;
      for (const auto& [name, inputs, outputs, bias, transposed, cut] : block.linears()) {
        add(name, false, transposed ? Shape{inputs, outputs} : Shape{outputs, inputs});
        if (bias) add(name, true, {outputs});
      }
      for (const StageSpec& stage : block.stages()) {
        if (stage.norm) add(stage.norm->name, false, {stage.norm->width});
        if (stage.norm && stage.norm->bias) add(stage.norm->name, true, {stage.norm->width});
      }
    }
  }

  void add_computed() {
    for (const TensorInfo& tensor : computed_.dense) add_written(tensor);
    std::map<const StoredWeight*, int64_t> covered;
    for (const auto& [name, slice] : plan_.experts.stacked)
      covered[&slice.weight()] += slice.rows() * slice.columns();
    for (const auto& [stack, elements] : covered) {
      if (elements == element_count(stack->shape)) continue;
      throw InputError(
          "Only some parts of `{}` would change. Target all of a stack of experts, or none.",
          stack->name);
    }
  }

  void add_attention(Log& log) {
    const auto& stored = source_.weights->cache_scales();
    if (plan_.attention && !computed_.attention_scales) {
      for (const auto& [from, name] : stored) add_copied(source_.checkpoint().at(from), name);
    } else if (plan_.attention) {
      for (const StageSpec& stage : attention_stages(source_.model->spec())) {
        for (const HeadKind kind : {kQueries, kKeys, kValues})
          std::ranges::move(attention_layout(*source_.model, stage, plan_, kind),
                            std::back_inserter(plan_.other_output));
      }
    } else if (!stored.empty() && only_decodes()) {
      log.note("The dense copy of the model has no scales for a quantized KV cache.");
    } else if (!stored.empty()) {
      log.warn("The output's KV cache is not quantized, so {} for it {} left out.",
               count_of(std::ssize(stored), "scale"), stored.size() > 1 ? "are" : "is");
    }
  }

  // A stack of experts is split as a whole or not at all.
  void add_indexed(const LinearLayer& layer) {
    const StoredWeight& weight = layer.weight.weight();
    add_dense_module(layer.name, layer.stored_name);
    if (plan_.experts.moves->tensors.contains(layer.stored_name + ".weight")) return;
    if (layer.conv1d) conv1d_.insert(&weight);
    if (weight.shape.size() == 3) in_stacks_.emplace(layer.stored_name + ".weight", layer.weight);
    if (layer.bias) in_stacks_.emplace(layer.stored_name + ".bias", *layer.bias);
    if (!quantized_.contains(layer.stored_name)) {
      if (!replaced_.contains(&weight)) return;
      throw InputError(
          "{} would stay dense, but other parts of `{}` would not. Quantize all of a stack of "
          "experts, or none.",
          layer.name, weight.name);
    }
    if (!layer.bias) return;
    const std::string name = layer.stored_name + ".bias";
    replaced_.insert(&layer.bias->weight());
    if (computed_.edited_blocks == 0) plan_.decoded.push_back({*layer.bias, name});
    plan_.dense_output.push_back({name, layer.bias->weight().dtype, {layer.bias->rows()}});
  }

  void add_dense_module(const std::string& name, const std::string& stored_name) {
    if (!quantized_.contains(stored_name)) plan_.dense_modules.push_back(name);
  }

  void add_remaining(const LayerIndex& layer_index, const StoredWeight* duplicate_head, Log& log) {
    std::set<const StoredWeight*> indexed;
    for (const LinearLayer* layer : layer_index.layers()) indexed.insert(&layer->weight.weight());
    replaced_.insert(duplicate_head);
    std::vector<std::string> unused;
    for (const auto& [name, weight] : source_.weights->all()) {
      if (replaced_.contains(&weight)) continue;
      if (weight.layer) {
        add_decoded(weight);
      } else {
        add_copied(weight, name);
      }
      if (source_.model && source_.model->parameters().in_task_head(name)) continue;
      if (source_.model ? !source_.model->parameters().uses(name)
                        : weight.shape.size() > 2 && !indexed.contains(&weight)) {
        unused.push_back(name);
      }
    }
    if (unused.empty()) return;
    log.note("Passing through {} {}: {}.", count_of(std::ssize(unused), "tensor"),
             source_.model ? "that the architecture does not use" : "of more than two axes",
             list_of(unused, 2));
  }

  void add_copied(const TensorInfo& tensor, const std::string& name) {
    plan_.copied.push_back({tensor, name});
    plan_.dense_output.push_back({name, tensor.dtype, tensor.shape});
  }

  QuantizedModel describe(const LayerIndex& layer_index) {
    for (const LinearLayer* layer : layer_index.layers()) {
      if (layer->role == Role::kHead && quantized_.contains(layer->stored_name))
        model_.head = layer->stored_name;
    }
    model_.dense_modules = plan_.dense_modules;
    model_.dense_patterns = layer_index.ignored_patterns;
    model_.names_of = [this](const std::string& module) { return source_.names_of(module); };
    model_.has_vllm_names = source_.architecture.is_verified(kVllm);
    model_.weightless = source_.architecture.weightless_layers();
    model_.attention = plan_.attention;
    model_.transform_config = plan_.transform_config;
    return model_;
  }

 private:
  // Whether the job makes a dense copy, which is meant to lose all of the source's quantization.
  [[nodiscard]] bool only_decodes() const {
    return plan_.sets.empty() && computed_.edited_blocks == 0 && computed_.dense.empty();
  }

  // Adds a dense tensor that is not a plain copy.
  void add_written(const TensorInfo& tensor) {
    written_.insert(tensor.name);
    const auto part = in_stacks_.find(tensor.name);
    if (part == in_stacks_.end()) {
      replaced_.insert(source_.weights->find(tensor.name));
      return plan_.dense_output.push_back(tensor);
    }
    plan_.experts.stacked.insert(*part);
    const StoredWeight& stack = part->second.weight();
    if (replaced_.insert(&stack).second) plan_.dense_output.push_back(dense_stack(stack));
  }

  void add_quantized(const Plan::Layer& layer) {
    const QuantizedLayer& target = layer.target;
    replaced_.insert(&layer.source.weight());
    quantized_.insert(target.module);
    model_.layers.push_back(target);
    for (const LayerTensor& tensor : target.tensors()) plan_.quantized_output.push_back(tensor);
    for (const TensorInfo& tensor : activation_layout(target))
      plan_.quantized_output.push_back(tensor);
  }

  void add_decoded(const StoredWeight& weight) {
    TensorInfo& tensor = plan_.dense_output.emplace_back(weight);
    const int64_t stack = weight.layer->stack;
    if (stack == 0 && !conv1d_.contains(&weight)) {
      return plan_.decoded.push_back({Slice(weight), weight.name});
    }
    std::swap(tensor.shape.end()[-1], tensor.shape.end()[-2]);
    if (stack == 0) return plan_.decoded.push_back({Slice(weight).transposed(), weight.name});
    for (int64_t i = 0; i < stack; ++i) {
      plan_.decoded.push_back(
          {Slice::of_stack(weight, i).transposed(), weight.name, tensor.bytes() / stack * i});
    }
  }

  Plan& plan_;
  const Source& source_;
  const ComputedTensors& computed_;
  QuantizedModel model_;
  std::set<std::string> quantized_;
  std::set<std::string> written_;
  std::set<const StoredWeight*> replaced_;
  std::set<const StoredWeight*> conv1d_;
  std::map<std::string, Slice> in_stacks_;
};

void require_distinct_names(const Plan& plan, const Source& source) {
  std::set<std::string> names;
  for (const TensorInfo& tensor : plan.output()) {
    if (names.insert(tensor.name).second) continue;
    throw InputError(
        "{} has a tensor `{}` of its own, and a quantized layer needs that name. Check that the "
        "config belongs to these weights.",
        source.checkpoint().place(), tensor.name);
  }
}

}  // namespace

int64_t Plan::quantized_weights() const {
  int64_t count = 0;
  for (const Set& set : sets) {
    for (const Layer& layer : set.layers) count += layer.target.rows * layer.target.columns;
  }
  return count;
}

std::vector<TensorInfo> Plan::output() const {
  std::vector<TensorInfo> tensors = dense_output;
  tensors.insert(tensors.end(), quantized_output.begin(), quantized_output.end());
  tensors.insert(tensors.end(), other_output.begin(), other_output.end());
  return tensors;
}

std::vector<StageSpec> attention_stages(const DecoderSpec& spec) {
  std::vector<StageSpec> stages;
  for (const BlockSpec& block : spec.blocks)
    std::ranges::copy_if(block.stages(), std::back_inserter(stages),
                         [](const StageSpec& stage) { return stage.qkv.has_value(); });
  return stages;
}

std::vector<TensorInfo> attention_layout(const Model& model, const StageSpec& stage,
                                         const Plan& plan, HeadKind kind) {
  const Parameters& parameters = model.parameters();
  return plan.attention->layout(parameters.stored_name(stage.qkv->module), kind, stage.qkv->shape,
                                parameters.weight_type(stage.linears[0].name));
}

void check_source(const Source& source, Log& log) {
  const StoredWeights& weights = *source.weights;
  if (has_online_use(weights.quantization().transform_config)) {
    throw InputError("{} is rotated at run time. Compress the model that it was made from.",
                     source.checkpoint().place());
  }
  if (weights.quantized().empty()) return;
  log.note(
      "The source is already quantized ({}), and is decoded as it is read. Errors are measured "
      "from those values.",
      weights.quantized()[0]->layer->scheme().description());
}

void require_gradients(const DecoderSpec& spec, const std::string& what) {
  for (const BlockSpec& block : spec.blocks) {
    const std::string sublayer = block.missing_gradients();
    if (sublayer.empty()) continue;
    throw InputError(
        "{} needs gradients, which this version lacks for the {}. `refine`, GPTQ, AWQ and pruning "
        "work.",
        what, sublayer);
  }
}

void complete_plan(Plan& plan, const Source& source, const LayerIndex& layer_index,
                   const Dialect* dialect, Log& log, const ComputedTensors& computed) {
  LayoutBuilder builder(plan, source, computed);
  const std::optional<ExpertLayout> source_layout = builder.lay_out_experts(layer_index, dialect);
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
    for (const LinearLayer& layer : set) builder.add_indexed(layer);
  }
  for (const std::string& name : layer_index.ignored) builder.add_dense_module(name, name);
  if (computed.edited_blocks > 0) builder.add_edited(*source.model);
  builder.add_computed();
  builder.add_moved_experts();
  const Tying tying = plan.untied ? Tying() : settle_tying(source, layer_index, log);
  builder.add_remaining(layer_index, tying.duplicate, log);
  builder.add_attention(log);
  for (const Plan::Matrix& matrix : plan.matrices) plan.other_output.push_back(matrix.tensor);
  require_distinct_names(plan, source);

  const Json section = dialect != nullptr ? dialect->write(builder.describe(layer_index)) : Json();
  plan.config = config_with_experts(source, section, source_layout);
  if (dialect == &kCompressedTensorsDialect) adapt_config_to_runtimes(plan, source, layer_index);
  plan.config = with_tying(plan.config, source, plan.untied || tying.untied);
}

}  // namespace burnish
