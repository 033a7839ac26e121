#include "quant/configs/fp8_experts.h"

#include <cstring>

#include "io/row_readers.h"
#include "io/unsupported.h"
#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

// A tensor viewed as one [outputs, inputs] matrix for each expert.
struct Stack {
  const TensorInfo* tensor;
  int64_t outputs;
  int64_t inputs;
  bool transposed;  // Each matrix is stored as [inputs, outputs].
};

class Splitter {
 public:
  Splitter(const Checkpoint& checkpoint, int64_t block_rows)
      : checkpoint_(checkpoint), block_rows_(block_rows) {}

  // `prefix` ends in "experts.".
  void split(const std::string& prefix, const std::string& projection) {
    const TensorInfo& tensor = checkpoint_.at(prefix + projection);
    const int64_t experts = require_axes(checkpoint_, tensor.name, 3)[0];
    // Only gpt-oss has expert biases, and it interleaves its gate and up projections.
    if (checkpoint_.find(tensor.name + "_bias") != nullptr) reject(tensor, "biases");
    if (count_ += experts; count_ > Container::kMaxTensors / 4) {
      throw InputError("{} makes the model exceed the limit of {} expert layers.",
                       checkpoint_.place_of(tensor.name), Container::kMaxTensors / 4);
    }
    const bool transposed = is_transposed(prefix);
    const Stack codes = stack_of(tensor, experts, transposed);
    const Stack scales = stack_of(checkpoint_.at(tensor.name + "_scale_inv"), experts, transposed);
    std::vector<std::pair<Stack, const char*>> parts = {{codes, "weight"},
                                                        {scales, "weight_scale_inv"}};
    if (const TensorInfo* inputs = checkpoint_.find(tensor.name + "_activation_scale"))
      parts.emplace_back(stack_of(*inputs, experts, false), "activation_scale");

    const bool fused = projection == "gate_up_proj";
    if (fused) require_halves(codes, scales);
    for (const auto& [stack, leaf] : parts) {
      changes.hidden.insert(stack.tensor->name);
      for (int64_t expert = 0; expert < experts; ++expert) {
        const auto name = [&, leaf = leaf](std::string_view layer) {
          return fmt::format("{}{}.{}.{}", prefix, expert, layer, leaf);
        };
        if (!fused) {
          add(name(projection), stack, expert, 0, stack.outputs);
          continue;
        }
        // If there is only one row of scales, the gate and up projections both get it.
        const int64_t half = ceil_div(stack.outputs, 2);
        add(name("gate_proj"), stack, expert, 0, half);
        add(name("up_proj"), stack, expert, stack.outputs - half, half);
      }
    }
  }

  Checkpoint::Rearrangement changes;

 private:
  [[noreturn]] void reject(const TensorInfo& tensor, std::string_view feature) const {
    throw UnsupportedFormat(
        "{} belongs to a stack of quantized experts with {}, which is unsupported by this version.",
        checkpoint_.place_of(tensor.name), feature);
  }

  [[nodiscard]] bool is_transposed(const std::string& prefix) const {
    const TensorInfo* gate_up = checkpoint_.find(prefix + "gate_up_proj");
    if (gate_up == nullptr || gate_up->dtype != DType::kF8E4M3) return false;
    const Shape& first = require_axes(checkpoint_, gate_up->name, 3);
    const Shape& down = require_axes(checkpoint_, prefix + "down_proj", 3);
    return first[1] == down[2] && first[2] == 2 * down[1];
  }

  [[nodiscard]] Stack stack_of(const TensorInfo& tensor, int64_t experts, bool transposed) const {
    Shape shape = tensor.shape;
    if (shape.empty() || shape.size() > 3 || shape[0] != experts || tensor.bytes() == 0)
      reject(tensor, "scales of the shape " + to_string(shape));
    transposed = transposed && shape.size() == 3;
    shape.resize(3, 1);
    return {&tensor, shape[transposed ? 2 : 1], shape[transposed ? 1 : 2], transposed};
  }

  void require_halves(const Stack& codes, const Stack& scales) const {
    const bool has_blocks = block_rows_ > 0 && scales.outputs < codes.outputs;
    const bool straddles =
        has_blocks && codes.outputs > block_rows_ && codes.outputs % (2 * block_rows_) != 0;
    if (straddles || codes.outputs % 2 != 0 || (scales.outputs > 1 && scales.outputs % 2 != 0))
      reject(*codes.tensor, "scale blocks that span its gate and up projections");
  }

  // Adds a view of `count` output channels of one expert, starting at `first`, as a matrix.
  void add(const std::string& name, const Stack& stack, int64_t expert, int64_t first,
           int64_t count) {
    const TensorInfo& tensor = *stack.tensor;
    const int64_t size = size_of(tensor.dtype);
    const int64_t start = expert * stack.outputs * stack.inputs * size;
    Checkpoint::Reader reader = [source = tensor.name, begin = start + first * stack.inputs * size](
                                    const TensorStore& store, int64_t offset,
                                    std::span<std::byte> bytes) {
      store.read(source, begin + offset, bytes);
    };
    if (stack.transposed) reader = transposing(stack, start + first * size);
    changes.views.push_back({{name, tensor.dtype, {count, stack.inputs}}, tensor.name, reader});
  }

  // Returns a transposing reader whose row 0 is the stored column that begins `start` bytes into
  // the stack.
  Checkpoint::Reader transposing(const Stack& stack, int64_t start) {
    if (!backend_) backend_ = make_cpu_backend();
    const DType dtype = stack.tensor->dtype;
    const int64_t size = size_of(dtype);
    return reading_by_rows(stack.inputs * size, [=, backend = backend_, source = stack.tensor->name,
                                                 inputs = stack.inputs, outputs = stack.outputs](
                                                    const TensorStore& store, int64_t first,
                                                    std::span<std::byte> bytes) {
      const Tensor columns(dtype, {inputs, std::ssize(bytes) / size / inputs});
      for (int64_t i = 0; i < inputs; ++i) {
        store.read(source, start + (i * outputs + first) * size,
                   columns.slice_rows(i, i + 1).bytes());
      }
      const Tensor rows = ops::transpose(*backend, columns);
      std::memcpy(bytes.data(), rows.bytes().data(), bytes.size());
    });
  }

  const Checkpoint& checkpoint_;
  int64_t block_rows_;
  int64_t count_ = 0;
  std::shared_ptr<Backend> backend_;
};

}  // namespace

void split_fp8_experts(Checkpoint& checkpoint, int64_t block_rows) {
  Splitter splitter(checkpoint, block_rows);
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    const std::string prefix = tensor.name.substr(0, tensor.name.rfind('.') + 1);
    if (!prefix.ends_with("experts.")) continue;
    for (const char* projection : {"gate_up_proj", "gate_proj", "up_proj", "down_proj"}) {
      if (tensor.name == fmt::format("{}{}_scale_inv", prefix, projection))
        splitter.split(prefix, projection);
    }
  }
  checkpoint.rearrange(splitter.changes);
}

}  // namespace burnish
