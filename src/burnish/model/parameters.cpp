#include "model/parameters.h"

#include "base/error.h"
#include "model/layers/outline.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

// Reads a square matrix as F32. It may also be stored as F64.
Tensor read_matrix(const Checkpoint& checkpoint, const std::string& name, int64_t size) {
  const bool doubles = checkpoint.at(name).dtype == DType::kF64;
  checkpoint.require({name, doubles ? DType::kF64 : DType::kF32, {size, size}});
  const Tensor stored = checkpoint.read(name);
  Tensor matrix(DType::kF32, {size, size});
  for (int64_t i = 0; i < size * size; ++i) {
    matrix.row<float>(0)[i] = doubles ? static_cast<float>(stored.row<double>(0)[i])
                                      : load_float(stored.dtype(), stored.row(0), i);
  }
  return matrix;
}

}  // namespace

Parameters::Parameters(std::shared_ptr<const StoredWeights> weights, const DecoderSpec& spec)
    : weights_(std::move(weights)) {
  const std::string embedding = weight_name(spec.embedding);
  if (weights_->find(embedding) == nullptr &&
      weights_->find(embedding.substr(spec.base_prefix.size())) != nullptr) {
    omitted_prefix_ = spec.base_prefix;
  }
  if (spec.tied && weights_->find(weight_name(spec.head.name)) == nullptr) {
    aliases_[spec.head.name] = spec.embedding;
  }

  const Flaws& flaws = weights_->flaws();
  if (!spec.expert_count_key.empty())
    flaws.attempt(Flaw::kLayer, "experts", [&] { stacked_ = find_stacked_layers(*weights_); });

  require_embedding(spec.embedding, {spec.vocabulary + spec.extra_embeddings, spec.head.inputs});
  if (spec.position_embedding)
    require_embedding(*spec.position_embedding, {spec.first_position + spec.context, spec.width});
  if (const auto& extra = spec.per_layer_embedding)
    require_embedding(extra->table, {extra->vocabulary, extra->projection.outputs});
  for (const auto& [table, shape] : spec.ngram_tables) require_embedding(table, shape);
  for (int64_t i = 0; i < spec.all_block_count(); ++i) require(spec.block(i));
  if (spec.tower) {
    for (const NormSpec& norm : spec.tower->norms) require(norm);
    for (const TensorInfo& tensor : spec.tower->tensors) require(tensor);
  }
  for (const LinearSpec& linear : spec.outer_linears()) require(linear);
  for (const NormSpec& norm : spec.outer_norms()) require(norm);
  for (const TensorInfo& tensor : spec.outer_tensors())
    require({stored_name(tensor.name), tensor.dtype, tensor.shape});
  if (spec.has_head) require(spec.head);
  flaws.attempt(Flaw::kLayer, "transform_config", [&] { load_transforms(spec); });
  if (!spec.task_class.empty()) find_task_head();

  const std::string next_block =
      stored_name(spec.block_name(std::ssize(spec.blocks) + spec.mtp_blocks));
  for (const TensorInfo& tensor : checkpoint().tensors()) {
    if (tensor.name.starts_with(next_block)) {
      flaws.report_mismatch(Flaw::kExtra, tensor.name,
                            "{} lies past the {} blocks that the config declares",
                            checkpoint().place_of(tensor.name), spec.blocks.size());
    }
  }
}

// A task's head is a top-level module beside the base model, such as `score` or `qa_outputs`.
void Parameters::find_task_head() {
  const auto top_module = [](const std::string& name) { return name.substr(0, name.find('.')); };
  std::set<std::string> base;
  for (const std::string& name : used_) base.insert(top_module(name));
  for (const auto& entry : weights_->all()) {
    if (!base.contains(top_module(entry.first))) task_head_.insert(entry.first);
  }
}

std::string Parameters::stored_name(const std::string& module) const {
  return module.starts_with(omitted_prefix_) ? module.substr(omitted_prefix_.size()) : module;
}

std::string Parameters::weight_name(const std::string& module) const {
  const auto alias = aliases_.find(module);
  return stored_name(alias == aliases_.end() ? module : alias->second) + ".weight";
}

std::string Parameters::bias_name(const std::string& module) const {
  return stored_name(module) + ".bias";
}

const StackedLayer* Parameters::find_stacked(const std::string& module) const {
  const auto found = stacked_.find(stored_name(module));
  return found == stacked_.end() ? nullptr : &found->second;
}

const StoredWeight& Parameters::stored(const std::string& module, bool bias) const {
  if (const StackedLayer* layer = find_stacked(module))
    return (bias ? *layer->bias : layer->weight).weight();
  return *weights_->find(bias ? bias_name(module) : weight_name(module));
}

void Parameters::require(const LinearSpec& spec, const StackedLayer& layer) {
  const StoredWeight& stack = layer.weight.weight();
  if (layer.weight.rows() != spec.outputs || layer.weight.columns() != spec.inputs ||
      layer.bias.has_value() != spec.bias) {
    weights_->flaws().report_mismatch(
        Flaw::kShape, stack.name,
        "{}: `{}` has shape {}, but the config implies experts of {} {} a bias",
        checkpoint().place(), stack.name, to_string(stack.shape),
        to_string({spec.outputs, spec.inputs}), spec.bias ? "with" : "without");
  }
  used_.insert(stack.name);
  if (layer.bias) used_.insert(layer.bias->weight().name);
}

void Parameters::require(const TensorInfo& expected) {
  weights_->flaws().require(checkpoint(), expected);
  used_.insert(expected.name);
}

void Parameters::require(const LinearSpec& spec) {
  if (const StackedLayer* layer = find_stacked(spec.name)) return require(spec, *layer);
  if (weights_->is_broken(stored_name(spec.name))) return;
  const std::string name = weight_name(spec.name);
  const StoredWeight* weight = weights_->find(name);
  const bool quantized = weight != nullptr && weight->layer;
  const auto denies = [&](const std::string& module) {
    return weights_->quantization().claims(module) == !quantized;
  };
  if (weight != nullptr && denies(spec.name) && denies(stored_name(spec.name))) {
    weights_->flaws().report_mismatch(
        quantized ? Flaw::kIgnored : Flaw::kUnlisted, spec.name,
        "{}: {} is {}, but by the config's targets and ignore list it is not", checkpoint().place(),
        spec.name, quantized ? "quantized" : "dense");
  }
  const Shape shape = {spec.outputs, spec.inputs};
  if (!quantized) {
    require({name, DType::kF32, spec.transposed ? Shape{spec.inputs, spec.outputs} : shape});
  } else if (weight->shape != shape) {
    weights_->flaws().report_mismatch(
        Flaw::kShape, name, "{}: {} has shape {}, but the config implies {}", checkpoint().place(),
        spec.name, to_string(weight->shape), to_string(shape));
  }
  used_.insert(name);
  if (spec.bias) require({bias_name(spec.name), DType::kF32, {spec.outputs}});
}

void Parameters::require(const NormSpec& spec) {
  require({weight_name(spec.name), DType::kF32, {spec.width}});
  if (spec.bias) require({bias_name(spec.name), DType::kF32, {spec.width}});
}

void Parameters::require_embedding(const std::string& module, const Shape& shape) {
  if (weights_->is_broken(stored_name(module))) return;
  const StoredWeight* weight = weights_->find(weight_name(module));
  if (weight == nullptr || !weight->layer || weight->shape != shape) {
    require({weight_name(module), DType::kF32, shape});
  }
  used_.insert(weight_name(module));
}

// Lists the scales and zero points of queries, keys or values, under the checkpoint's names.
std::vector<TensorInfo> Parameters::scale_layout(const QkvSpec& spec, HeadKind kind) const {
  const std::optional<AttentionScheme>& scheme = weights_->quantization().attention;
  if (!scheme) return {};
  std::vector<TensorInfo> tensors =
      scheme->layout(stored_name(spec.module), kind, spec.shape, DType::kF32);
  for (TensorInfo& tensor : tensors) {
    for (const auto& [stored, name] : weights_->cache_scales()) {
      if (name == tensor.name) tensor.name = stored;
    }
  }
  return tensors;
}

void Parameters::require(const BlockSpec& spec) {
  const Outline outline(spec);
  for (const StageOutline& stage : outline.stages) {
    for (const LinearSpec& linear : stage.spec.linears) require(linear);
  }
  for (const NormSpec& norm : outline.norms) require(norm);
  for (const TensorInfo& tensor : outline.tensors)
    require({stored_name(tensor.name), tensor.dtype, tensor.shape});
  for (const TensorInfo& tensor : outline.integer_tensors) {
    const StoredWeight* found = weights_->find(stored_name(tensor.name));
    const bool is_narrow = found != nullptr && found->dtype == DType::kI32;
    require({stored_name(tensor.name), is_narrow ? DType::kI32 : DType::kI64, tensor.shape});
  }
  for (const StageOutline& stage : outline.stages) {
    if (!stage.spec.qkv) continue;
    for (const HeadKind kind : {kQueries, kKeys, kValues}) {
      for (const TensorInfo& tensor : scale_layout(*stage.spec.qkv, kind)) require(tensor);
    }
  }
}

// A matrix that several modules use may be stored only with the first.
void Parameters::load_transforms(const DecoderSpec& spec) {
  std::map<std::tuple<std::string, int64_t, bool>, std::shared_ptr<const Rotation>> known;
  transforms_ = ModelTransforms(
      weights_->quantization().transform_config, spec, true,
      [&](const ModelTransforms::Site& site) {
        const bool as_stored = site.group.kind == TransformGroup::Kind::kRandomMatrix;
        auto& rotation = known[{site.group.name, site.size, as_stored && site.use.inverse}];
        const std::string name =
            site.group.tensor_name(stored_name(site.module), site.use.location);
        used_.insert(name);
        if (!rotation) {
          const float factor = as_stored ? 1 : static_cast<float>(1 / std::sqrt(site.size));
          rotation = std::make_shared<Rotation>(
              Rotation::from_matrix(read_matrix(checkpoint(), name, site.size), factor));
        }
        return Transform{rotation, site.use.inverse && !as_stored};
      });
}

QkvHooks Parameters::hooks(Backend& backend, const QkvSpec& spec) const {
  QkvHooks hooks;
  hooks[kQueries].transform = transforms_.online(spec.module, Location::kQueries);
  hooks[kKeys].transform = transforms_.online(spec.module, Location::kKeys);
  for (const HeadKind kind : {kQueries, kKeys, kValues}) {
    const std::vector<TensorInfo> tensors = scale_layout(spec, kind);
    if (tensors.empty() || !held_.empty()) continue;
    const AttentionScheme& scheme = *weights_->quantization().attention;
    const Shape shape = {1, tensors[0].shape[0]};
    const Tensor scales = ops::to_float(backend, read(backend, tensors[0].name)).reshape(shape);
    for (int64_t i = 0; i < shape[1]; ++i)
      positive_scalar(scales.slice_columns(i, i + 1), tensors[0].name);
    const Interval heads = scheme.per_head ? spec.heads[kind == kQueries ? 0 : 1] : Interval{0, 1};
    const auto own = [&](const Tensor& x) {
      return ops::copy(backend, x.reshape(shape).slice_columns(heads.begin, heads.end));
    };
    hooks[kind].params = {scheme.grid, scheme.group_shape(spec.shape), own(scales),
                          tensors.size() > 1 ? own(read(backend, tensors[1].name)) : Tensor()};
  }
  return hooks;
}

float Parameters::scalar(Backend& backend, const std::string& name) const {
  return *tensor(backend, name).host().row<float>(0);
}

std::vector<int64_t> Parameters::integers(const std::string& name, Interval range) const {
  const Tensor stored = checkpoint().read(stored_name(name));
  std::vector<int64_t> values(element_count(stored.shape()));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] =
        stored.dtype() == DType::kI32 ? stored.row<int32_t>(0)[i] : stored.row<int64_t>(0)[i];
    if (!range.contains(values[i]))
      throw InputError(
          "{} holds {}, but the config allows only {} to {}. Check that the config "
          "belongs to these weights.",
          checkpoint().place_of(stored_name(name)), values[i], range.begin, range.end - 1);
  }
  return values;
}

Tensor Parameters::read(Backend& backend, const std::string& name) const {
  return checkpoint().fetch(backend, name, 0, checkpoint().at(name).shape);
}

Tensor Parameters::find_held(const std::string& stored_name) const {
  const auto found = held_index_.find(stored_name);
  return found == held_index_.end() ? Tensor() : held_[found->second].values;
}

Tensor Parameters::vector(Backend& backend, const std::string& name) const {
  const Tensor values = find_held(name);
  return values.defined() ? values : ops::to_float(backend, read(backend, name));
}

std::vector<HeldTensor> Parameters::list(const DecoderSpec& spec) const {
  std::vector<HeldTensor> tensors;
  const auto add = [&](const std::string& module, bool bias, const Shape& shape,
                       bool transposed = false) {
    const std::string name = module + (bias ? ".bias" : ".weight");
    tensors.push_back({name, {stored_name(name), stored(module, bias).dtype, shape}, transposed});
  };
  const auto add_norm = [&](const NormSpec& norm) {
    add(norm.name, false, {norm.width});
    if (norm.bias) add(norm.name, true, {norm.width});
  };
  const auto add_linear = [&](const LinearSpec& linear) {
    const auto& [name, inputs, outputs, bias, transposed, cut] = linear;
    add(name, false, transposed ? Shape{inputs, outputs} : Shape{outputs, inputs}, transposed);
    if (bias) add(name, true, {outputs});
  };
  const auto add_tensor = [&](const TensorInfo& tensor) {
    tensors.push_back({tensor.name, checkpoint().at(stored_name(tensor.name))});
  };
  for (const std::string& table : spec.embeddings()) add(table, false, stored(table).shape);
  for (const BlockSpec& block : spec.blocks) {
    for (const LinearSpec& linear : block.linears()) add_linear(linear);
    for (const NormSpec& norm : block.norms()) add_norm(norm);
    for (const TensorInfo& tensor : Outline(block).tensors) add_tensor(tensor);
  }
  for (const LinearSpec& linear : spec.outer_linears()) add_linear(linear);
  for (const NormSpec& norm : spec.outer_norms()) add_norm(norm);
  for (const TensorInfo& tensor : spec.outer_tensors()) add_tensor(tensor);
  if (!spec.has_head) return tensors;
  if (!aliases_.contains(spec.head.name) && !repeats_embedding(spec)) {
    add_linear(spec.head);
  } else if (spec.head.bias) {
    add(spec.head.name, true, {spec.vocabulary});
  }
  return tensors;
}

void Parameters::hold(Backend& backend, const DecoderSpec& spec) {
  BURNISH_ASSERT(transforms_.empty());
  held_ = list(spec);
  for (HeldTensor& tensor : held_) {
    held_index_.emplace(tensor.stored.name, held_index_.size());
    if (const StackedLayer* layer = find_stacked(tensor.name.substr(0, tensor.name.rfind('.')))) {
      const Slice& slice = tensor.name.ends_with(".bias") ? *layer->bias : layer->weight;
      tensor.values = ops::copy(backend, ops::to_float(backend, slice.load(backend, *weights_)))
                          .reshape(tensor.stored.shape);
      continue;
    }
    const StoredWeight& weight = *weights_->find(tensor.stored.name);
    tensor.values = ops::to_float(backend, weights_->read_rows(backend, weight, 0, weight.rows()));
    if (tensor.transposed && !weight.layer) tensor.values = ops::transpose(backend, tensor.values);
  }
  if (!held_index_.contains(weight_name(spec.head.name))) aliases_[spec.head.name] = spec.embedding;
}

bool Parameters::repeats_embedding(const DecoderSpec& spec) const {
  const std::string head = weight_name(spec.head.name);
  const std::string embedding = weight_name(spec.embedding);
  return spec.tied && head != embedding && !weights_->find(head)->layer &&
         !weights_->find(embedding)->layer && checkpoint().identical(head, embedding);
}

Linear Parameters::linear(Backend& backend, const LinearSpec& spec) const {
  if (const Tensor weight = find_held(weight_name(spec.name)); weight.defined()) {
    // A model in memory has no ranks, so only a block's part of a shared layer has a cut.
    const Interval rows = spec.cut.rows.empty() ? Interval{0, spec.outputs} : spec.cut.rows[0];
    return {spec.name, weight.slice_rows(rows.begin, rows.end),
            spec.bias ? find_held(bias_name(spec.name)) : Tensor()};
  }
  Linear result{.name = spec.name,
                .before = transforms_.online(spec.name, Location::kInput),
                .after = transforms_.online(spec.name, Location::kOutput)};
  if (const StackedLayer* layer = find_stacked(spec.name)) {
    result.weight = layer->weight.load(backend, *weights_);
    if (layer->bias)
      result.bias =
          ops::to_float(backend, layer->bias->load(backend, *weights_)).reshape({1, spec.outputs});
    return result;
  }
  const StoredWeight& weight = stored(spec.name);
  if (weight.layer) {
    result.inputs = load_quantizer(checkpoint(), *weight.layer, Side::kInput);
    result.outputs = load_quantizer(checkpoint(), *weight.layer, Side::kOutput);
  }
  Cut cut = spec.cut;
  if (result.after || (result.outputs && result.outputs->scheme.dynamic))
    result.kept = std::exchange(cut.rows, {});
  Shard shard = read_shard(backend, *weights_, weight, spec.transposed, cut);
  result.weight = std::move(shard.weight);
  if (cut.columns) result.share = {ranks_, *cut.columns, shard.columns};
  if (spec.bias) result.bias = vector(backend, bias_name(spec.name));
  if (spec.bias && !cut.rows.empty()) result.bias = take_columns(backend, result.bias, cut.rows);
  return result;
}

Norm Parameters::norm(Backend& backend, const NormSpec& spec) const {
  return {spec.name,
          spec.kind,
          spec.epsilon,
          spec.adds_one,
          spec.has_weights() ? vector(backend, weight_name(spec.name))
                             : ops::ones(backend, {1, spec.width}),
          spec.bias ? vector(backend, bias_name(spec.name)) : Tensor()};
}

std::optional<Norm> Parameters::norm(Backend& backend, const std::optional<NormSpec>& spec) const {
  return spec ? std::optional(norm(backend, *spec)) : std::nullopt;
}

Tensor Parameters::embedding_rows(ComputeContext compute, const std::string& module,
                                  std::span<const int32_t> rows) const {
  const std::string name = weight_name(module);
  if (const Tensor held = find_held(name); held.defined())
    return ops::gather_rows(compute, held, rows);
  Backend& backend = compute.backend;
  const StoredWeight& table = *weights_->find(name);
  const int64_t width = table.shape[1];
  if (table.layer) {
    Tensor values = backend.empty(DType::kF32, {std::ssize(rows), width});
    const int64_t unit = slab_unit(*table.layer);
    for (int64_t i = 0; i < values.rows(); ++i) {
      const int64_t offset = rows[i] % unit;
      const Weight slab = weights_->read_rows(backend, table, rows[i] - offset, rows[i] + 1);
      backend.copy(ops::to_float(backend, slab).slice_rows(offset, offset + 1),
                   values.slice_rows(i, i + 1));
    }
    return values;
  }
  const auto first_element = [&](int64_t i) { return rows[i] * width; };
  return ops::to_float(
      backend, fetch_rows(backend, checkpoint(), name, {std::ssize(rows), width}, first_element));
}

}  // namespace burnish
