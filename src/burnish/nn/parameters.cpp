#include "nn/parameters.h"

#include "base/error.h"
#include "base/threads.h"

namespace burnish {

Parameters::Parameters(Checkpoint checkpoint, const DecoderSpec& spec)
    : checkpoint_(std::move(checkpoint)), quantization_(checkpoint_.config()) {
  const std::string embedding = weight_name(spec.embedding);
  if (checkpoint_.find(embedding) == nullptr &&
      checkpoint_.find(embedding.substr(spec.base_prefix.size())) != nullptr) {
    omitted_prefix_ = spec.base_prefix;
  }
  if (spec.tied && checkpoint_.find(weight_name(spec.head.name)) == nullptr) {
    aliases_[spec.head.name] = spec.embedding;
  }

  require({weight_name(spec.embedding), DType::kF32, {spec.vocabulary, spec.width}});
  if (spec.position_embedding) {
    require({weight_name(*spec.position_embedding), DType::kF32, {spec.context, spec.width}});
  }
  for (const BlockSpec& block : spec.blocks) {
    for (const LinearSpec& linear : block.linears()) require(linear);
    for (const NormSpec& norm : block.norms()) require(norm);
  }
  require(spec.final_norm);
  require(spec.head);

  const std::string next_block =
      stored_name(fmt::format("{}{}.", spec.block_prefix, spec.blocks.size()));
  for (const TensorInfo& tensor : checkpoint_.tensors()) {
    if (tensor.name.starts_with(next_block)) {
      throw InputError(
          "{} lies past the {} blocks that the config declares. Check that the "
          "config belongs to these weights.",
          checkpoint_.place_of(tensor.name), spec.blocks.size());
    }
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

// Any weight type does where one is expected.
void Parameters::require(const TensorInfo& expected) {
  const TensorInfo* found = checkpoint_.find(expected.name);
  if (found == nullptr) {
    throw InputError(
        "{} has no tensor `{}`, which its config implies. Check that the config "
        "belongs to these weights and that they are complete.",
        checkpoint_.folder().string(), expected.name);
  }
  const bool any_float = is_weight_type(expected.dtype);
  if (any_float ? !is_weight_type(found->dtype) : found->dtype != expected.dtype) {
    throw InputError("{} is {}; expected {}. Check that the config says how it is quantized.",
                     checkpoint_.place_of(expected.name), name_of(found->dtype),
                     any_float ? "BF16, F16 or F32" : name_of(expected.dtype));
  }
  if (found->shape != expected.shape) {
    throw InputError(
        "{} has shape {}, but the config implies {}. Check that the config belongs "
        "to these weights.",
        checkpoint_.place_of(expected.name), to_string(found->shape), to_string(expected.shape));
  }
  used_.insert(expected.name);
}

QuantizedLayer Parameters::layer_of(const LinearSpec& spec, const Scheme& scheme) const {
  if (!scheme.divides(spec.inputs)) {
    throw InputError(
        "{}: {} has {} input columns, which do not split into the config's groups "
        "of {}.",
        checkpoint_.folder().string(), spec.name, spec.inputs, scheme.group_size);
  }
  return {stored_name(spec.name), spec.outputs, spec.inputs, scheme};
}

void Parameters::require(const LinearSpec& spec) {
  if (const std::optional<Encoding> encoding = quantization_.encoding_of(spec.name)) {
    const QuantizedLayer layer = layer_of(spec, encoding->scheme);
    for (const TensorInfo& tensor : encoding->format->layout(layer, DType::kF32)) require(tensor);
  } else {
    require(
        {weight_name(spec.name), DType::kF32,
         spec.transposed ? Shape{spec.inputs, spec.outputs} : Shape{spec.outputs, spec.inputs}});
  }
  if (spec.bias) require({bias_name(spec.name), DType::kF32, {spec.outputs}});
}

void Parameters::require(const NormSpec& spec) {
  require({weight_name(spec.name), DType::kF32, {spec.width}});
  if (spec.kind == NormKind::kLayer) require({bias_name(spec.name), DType::kF32, {spec.width}});
}

void Parameters::reject_value(const std::string& name, int64_t index) const {
  const TensorInfo& info = *checkpoint_.find(name);
  const Tensor value(info.dtype, {1});
  checkpoint_.read(name, index * size_of(info.dtype), value.bytes());
  Shape place(info.shape.size());
  for (size_t axis = place.size(); axis-- > 0; index /= info.shape[axis]) {
    place[axis] = index % info.shape[axis];
  }
  throw InputError("{} holds {} at {}. The model is damaged; download or export it again.",
                   checkpoint_.place_of(name),
                   std::isnan(load_float(info.dtype, value.row(0), 0)) ? "NaN" : "an infinity",
                   to_string(place));
}

Tensor Parameters::read(Backend& backend, const std::string& name) const {
  const TensorInfo& info = *checkpoint_.find(name);
  Tensor tensor = backend.empty(info.dtype, info.shape);
  parallel_for(tensor.rows(), 16 * grain_for(tensor.columns()), [&](int64_t begin, int64_t end) {
    checkpoint_.read(name, begin * tensor.row_bytes(), tensor.slice_rows(begin, end).bytes());
  });
  if (is_weight_type(info.dtype)) {
    if (const auto index = backend.find_non_finite(tensor)) reject_value(name, *index);
  }
  return tensor;
}

Linear Parameters::linear(Backend& backend, const LinearSpec& spec) const {
  Linear result{.name = spec.name};
  if (const std::optional<Encoding> encoding = quantization_.encoding_of(spec.name)) {
    const QuantizedLayer layer = layer_of(spec, encoding->scheme);
    std::vector<Tensor> tensors;
    for (const TensorInfo& tensor : encoding->format->layout(layer, DType::kF32)) {
      tensors.push_back(read(backend, tensor.name));
    }
    result.weight = encoding->format->load(backend, layer, tensors);
  } else {
    const Tensor stored = read(backend, weight_name(spec.name));
    result.weight = spec.transposed ? ops::transpose(backend, stored) : stored;
  }
  if (spec.bias) result.bias = ops::to_float(backend, read(backend, bias_name(spec.name)));
  return result;
}

Norm Parameters::norm(Backend& backend, const NormSpec& spec) const {
  Norm result{spec.kind, spec.epsilon,
              ops::to_float(backend, read(backend, weight_name(spec.name)))};
  if (spec.kind == NormKind::kLayer) {
    result.bias = ops::to_float(backend, read(backend, bias_name(spec.name)));
  }
  return result;
}

Tensor Parameters::embedding_rows(Backend& backend, const std::string& module,
                                  std::span<const int32_t> rows) const {
  const std::string name = weight_name(module);
  const TensorInfo& table = *checkpoint_.find(name);
  const int64_t width = table.shape[1];
  const Tensor stored = backend.empty(table.dtype, {std::ssize(rows), width});
  parallel_for(stored.rows(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      checkpoint_.read(name, rows[i] * stored.row_bytes(), stored.slice_rows(i, i + 1).bytes());
    }
  });
  if (const auto index = backend.find_non_finite(stored)) {
    reject_value(name, rows[*index / width] * width + *index % width);
  }
  return ops::to_float(backend, stored);
}

void Parameters::check_finite(Backend& backend, const std::function<void(int64_t)>& on_read) const {
  for (const std::string& name : used_) {
    if (!is_weight_type(checkpoint_.find(name)->dtype)) continue;
    checkpoint_.stream(name, [&](const Tensor& piece, int64_t first) {
      if (const auto index = backend.find_non_finite(piece)) reject_value(name, first + *index);
      on_read(piece.row_bytes());
    });
  }
}

}  // namespace burnish
