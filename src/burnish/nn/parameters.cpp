#include "nn/parameters.h"

#include "base/error.h"
#include "base/threads.h"

namespace burnish {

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
  for (const TensorInfo& tensor : checkpoint().tensors()) {
    if (tensor.name.starts_with(next_block)) {
      throw InputError(
          "{} lies past the {} blocks that the config declares. Check that the "
          "config belongs to these weights.",
          checkpoint().place_of(tensor.name), spec.blocks.size());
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

void Parameters::require(const TensorInfo& expected) {
  checkpoint().require(expected);
  used_.insert(expected.name);
}

void Parameters::require(const LinearSpec& spec) {
  const std::string name = weight_name(spec.name);
  const StoredWeight* weight = weights_->find(name);
  const bool quantized = weight != nullptr && weight->layer;
  const auto denies = [&](const std::string& module) {
    return weights_->quantization().claims(module) == !quantized;
  };
  if (weight != nullptr && denies(spec.name) && denies(stored_name(spec.name))) {
    throw InputError(
        "{}: {} is {}, but by the config's targets and ignore list it is not. Check that the "
        "config belongs to these weights.",
        checkpoint().place(), spec.name, quantized ? "quantized" : "dense");
  }
  const Shape shape = {spec.outputs, spec.inputs};
  if (!quantized) {
    require({name, DType::kF32, spec.transposed ? Shape{spec.inputs, spec.outputs} : shape});
  } else if (weight->shape != shape) {
    throw InputError(
        "{}: {} has shape {}, but the config implies {}. Check that the config belongs to these "
        "weights.",
        checkpoint().place(), spec.name, to_string(weight->shape), to_string(shape));
  }
  used_.insert(name);
  if (spec.bias) require({bias_name(spec.name), DType::kF32, {spec.outputs}});
}

void Parameters::require(const NormSpec& spec) {
  require({weight_name(spec.name), DType::kF32, {spec.width}});
  if (spec.kind == NormKind::kLayer) require({bias_name(spec.name), DType::kF32, {spec.width}});
}

Tensor Parameters::read(Backend& backend, const std::string& name) const {
  return checkpoint().fetch(backend, name, 0, checkpoint().at(name).shape);
}

Linear Parameters::linear(Backend& backend, const LinearSpec& spec) const {
  const StoredWeight& stored = *weights_->find(weight_name(spec.name));
  Linear result{spec.name, weights_->read_rows(backend, stored, 0, stored.rows())};
  if (stored.layer) {
    result.inputs = load_inputs(checkpoint(), *stored.layer);
  } else if (spec.transposed) {
    result.weight = ops::transpose(backend, std::get<Tensor>(result.weight));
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
  const TensorInfo& table = *checkpoint().find(name);
  const int64_t width = table.shape[1];
  const Tensor stored = backend.empty(table.dtype, {std::ssize(rows), width});
  parallel_for(stored.rows(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      checkpoint().read(name, rows[i] * stored.row_bytes(), stored.slice_rows(i, i + 1).bytes());
    }
  });
  if (const auto index = backend.find_non_finite(stored)) {
    checkpoint().reject_value(name, rows[*index / width] * width + *index % width);
  }
  return ops::to_float(backend, stored);
}

}  // namespace burnish
