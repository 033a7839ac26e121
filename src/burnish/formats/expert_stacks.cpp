#include "formats/expert_stacks.h"

#include "base/error.h"
#include "formats/model_types.h"
#include "formats/spelling.h"
#include "ops/ops.h"

namespace burnish {
namespace {

using Layers = std::map<std::string, StackedLayer>;

constexpr std::string_view kGateUp = "gate_up_proj";

bool is_stack(const StoredWeight& weight) {
  return is_weight_type(weight.dtype) && weight.shape.size() == 3 && weight.bytes() > 0;
}

class ExpertStack {
 public:
  ExpertStack(const StoredWeights& weights, const StoredWeight& gate_up)
      : weights_(weights), gate_up_(gate_up) {
    const size_t at = gate_up.name.rfind(kGateUp);
    prefix_ = gate_up.name.substr(0, at);
    down_ = weights.find(prefix_ + "down_proj" + gate_up.name.substr(at + kGateUp.size()));
    const auto fits = [&](int out, int in) {
      return down_ != nullptr && is_stack(*down_) && down_->shape[0] == gate_up.shape[0] &&
             down_->shape[out] == gate_up.shape[in] && 2 * down_->shape[in] == gate_up.shape[out];
    };
    transposed_ = fits(2, 1);
    if (!transposed_ && !fits(1, 2)) {
      throw InputError(
          "{}: `{}` is a stack of experts, {}, but no `{}down_proj` of a matching shape is beside "
          "it. Check that the weights are complete.",
          weights.checkpoint().place(), gate_up.name, to_string(gate_up.shape), prefix_);
    }
  }

  // `interleaved`: gate and up take turns, instead of a half each.
  void split(bool interleaved, Layers& layers) const {
    const int64_t inner = down_->shape[transposed_ ? 1 : 2];
    const int64_t step = interleaved ? 2 : 1;
    for (int64_t expert = 0; expert < gate_up_.shape[0]; ++expert) {
      add(gate_up_, expert, "gate_proj", step, 0, inner, layers);
      add(gate_up_, expert, "up_proj", step, interleaved ? 1 : inner, inner, layers);
      add(*down_, expert, "down_proj", 1, 0, down_->shape[transposed_ ? 2 : 1], layers);
    }
  }

 private:
  void add(const StoredWeight& stack, int64_t expert, const char* projection, int64_t step,
           int64_t start, int64_t count, Layers& layers) const {
    const std::string name = fmt::format("{}{}.{}", prefix_, expert, projection);
    const Slice stored = Slice::of_stack(stack, expert);
    const Slice matrix = transposed_ ? stored.transposed() : stored;
    StackedLayer layer{matrix.every(step, start, count)};
    if (const StoredWeight* bias = weights_.find(without_weight(stack.name) + "_bias")) {
      weights_.checkpoint().require({bias->name, DType::kF32, {stack.shape[0], matrix.rows()}});
      layer.bias = Slice::of_stack(*bias, expert).transposed().every(step, start, count);
    }
    if (weights_.find(name + ".weight") != nullptr || !layers.emplace(name, layer).second) {
      throw InputError("{}: {} is there both on its own and in `{}`. Export the model again.",
                       weights_.checkpoint().place(), name, stack.name);
    }
  }

  const StoredWeights& weights_;
  const StoredWeight& gate_up_;
  const StoredWeight* down_;
  std::string prefix_;
  bool transposed_;
};

// One expert's matrix of a stack, with the outputs as its rows.
struct Pending {
  Tensor rows;
  int64_t filled = 0;
};

}  // namespace

Layers find_stacked_layers(const StoredWeights& weights) {
  const bool interleaved = habits_of(weights.checkpoint().config()).interleaves_gate;
  Layers layers;
  for (const auto& [name, weight] : weights.all()) {
    if (is_stack(weight) && without_weight(name).ends_with(kGateUp))
      ExpertStack(weights, weight).split(interleaved, layers);
  }
  return layers;
}

TensorInfo dense_stack(const StoredWeight& stack) {
  TensorInfo tensor = stack;
  if (stack.layer) std::swap(tensor.shape.end()[-1], tensor.shape.end()[-2]);
  return tensor;
}

TensorSink restacking(Backend& backend, const std::map<std::string, Slice>& slices,
                      TensorSink sink) {
  if (slices.empty()) return sink;
  // Only a driver's own thread writes these.
  const auto pending = std::make_shared<std::map<std::pair<std::string, int64_t>, Pending>>();
  return [&backend, &slices, sink = std::move(sink), pending](const std::string& name,
                                                              int64_t offset, const Tensor& part) {
    const auto found = slices.find(name);
    if (found == slices.end()) return sink(name, offset, part);
    const Slice& slice = found->second;
    const StoredWeight& stack = slice.weight();
    const int64_t bytes = stack.bytes() / stack.shape[0];
    const std::pair key = {stack.name, slice.index_in_stack()};
    auto& [rows, filled] = (*pending)[key];
    if (!rows.defined())
      rows = backend.empty(stack.dtype,
                           {bytes / size_of(stack.dtype) / slice.columns(), slice.columns()});
    backend.copy(part.host().reshape({slice.rows(), slice.columns()}), slice.place_in(rows));
    filled += slice.rows();
    if (filled < rows.rows()) return;
    const bool transposes = slice.is_transposed() != stack.layer.has_value();
    sink(stack.name, key.second * bytes, transposes ? ops::transpose(backend, rows) : rows);
    pending->erase(key);
  };
}

}  // namespace burnish
