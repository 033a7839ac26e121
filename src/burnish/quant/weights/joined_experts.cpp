#include "quant/weights/joined_experts.h"

#include <cstring>

#include "base/error.h"
#include "io/row_readers.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

// `weight_shape` is not joined. vLLM skips it under a separate layer's name, and would fail on it
// under a joined name.
constexpr std::array<std::string_view, 3> kSuffixes = {"weight_packed", "weight_scale", "bias"};
constexpr std::array<std::string_view, 3> kProjections = {"gate_proj.", "up_proj.", "down_proj."};
constexpr std::array<std::string_view, 3> kJoinedNames = {"w13_", "w13_", "w2_"};
constexpr int64_t kDown = 2;

// If `name` is an expert's tensor `<expert>.<from><suffix>`, returns `<expert>.<to><suffix>`.
std::optional<std::string> renamed(const std::string& name, std::string_view from,
                                   std::string_view to) {
  if (!is_expert(name)) return std::nullopt;
  for (const std::string_view suffix : kSuffixes) {
    const std::string ending = fmt::format(".{}{}", from, suffix);
    if (!name.ends_with(ending)) continue;
    const std::string expert = name.substr(0, name.size() - ending.size());
    if (std::isdigit(static_cast<unsigned char>(expert.back())) != 0)
      return fmt::format("{}.{}{}", expert, to, suffix);
  }
  return std::nullopt;
}

// Returns the name of the joined tensor that holds tensor `name`, and its index in kProjections.
std::optional<std::pair<std::string, int64_t>> joined_name(const std::string& name) {
  for (int64_t i = 0; i <= kDown; ++i) {
    if (auto joined = renamed(name, kProjections[i], kJoinedNames[i])) return {{*joined, i}};
  }
  return std::nullopt;
}

// Returns a reader of every second row of `joined`, starting with row `parity`.
Checkpoint::Reader alternate_rows(const TensorInfo& joined, int64_t parity) {
  const int64_t size = joined.bytes() / joined.shape[0];
  return reading_by_rows(size,
                         [name = joined.name, size, parity](const TensorStore& store, int64_t first,
                                                            std::span<std::byte> bytes) {
                           std::vector<std::byte> pairs(2 * bytes.size());
                           store.read(name, 2 * first * size, pairs);
                           for (int64_t i = 0; i < std::ssize(bytes) / size; ++i)
                             std::memcpy(&bytes[i * size], &pairs[(2 * i + parity) * size], size);
                         });
}

}  // namespace

std::vector<TensorInfo> join_experts(const std::vector<TensorInfo>& tensors) {
  std::vector<TensorInfo> result;
  for (TensorInfo tensor : tensors) {
    if (const auto joined = joined_name(tensor.name)) {
      if (joined->second == 1) continue;
      tensor.name = joined->first;
      if (joined->second == 0) tensor.shape[0] *= 2;
    }
    result.push_back(std::move(tensor));
  }
  return result;
}

bool separate_joined_experts(Checkpoint& checkpoint) {
  bool found = false;
  for (const TensorInfo& joined : checkpoint.tensors()) {
    for (int64_t i = 0; i <= kDown; ++i) {
      const std::optional<std::string> name =
          renamed(joined.name, kJoinedNames[i], kProjections[i]);
      if (!name) continue;
      const std::string place = checkpoint.place_of(joined.name);
      if (checkpoint.find(*name) != nullptr)
        throw InputError("{} and `{}` hold the same layer. Export the model again.", place, *name);
      if (joined.shape.empty() || joined.bytes() == 0 || (i < kDown && joined.shape[0] % 2 != 0))
        throw InputError("{} has the shape {}, which cannot hold `{}`. Export the model again.",
                         place, to_string(joined.shape), *name);
      found = true;
      TensorInfo layer{*name, joined.dtype, joined.shape};
      if (i < kDown) layer.shape[0] /= 2;
      const Checkpoint::Reader whole =
          [name = joined.name](const TensorStore& store, int64_t offset,
                               std::span<std::byte> bytes) { store.read(name, offset, bytes); };
      checkpoint.substitute(layer, {joined}, i < kDown ? alternate_rows(joined, i) : whole);
    }
  }
  return found;
}

ExpertJoiner::ExpertJoiner(const std::vector<TensorInfo>& tensors, TensorSink sink)
    : sink_(std::move(sink)) {
  for (const TensorInfo& tensor : tensors) {
    const auto joined = joined_name(tensor.name);
    if (!joined) continue;
    const auto& [name, projection] = *joined;
    destinations_[tensor.name] = {name,
                                  projection < kDown ? std::optional(projection) : std::nullopt,
                                  tensor.bytes() / tensor.shape[0]};
  }
}

void ExpertJoiner::write(const std::string& name, int64_t offset, const Tensor& part) {
  const auto found = destinations_.find(name);
  if (found == destinations_.end()) return sink_(name, offset, part);
  const auto& [tensor, parity, size] = found->second;
  if (!parity) return sink_(tensor, offset, part);

  const Tensor values = part.host();
  const int64_t count = std::ssize(values.bytes()) / size;
  BURNISH_ASSERT(offset % size == 0 && count * size == std::ssize(values.bytes()));
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] =
      waiting_.try_emplace({tensor, offset, count}, &found->second, Tensor());
  if (is_new) entry->second.second = Tensor(DType::kU8, {2 * count, size});
  const Tensor pairs = entry->second.second;
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(pairs.row(2 * i + *parity), &values.bytes()[i * size], size);
  if (is_new) return;
  waiting_.erase(entry);
  lock.unlock();
  sink_(tensor, 2 * offset, pairs);
}

void ExpertJoiner::flush() {
  const std::lock_guard lock(mutex_);
  for (const auto& [key, entry] : waiting_) {
    const auto& [destination, pairs] = entry;
    for (int64_t row = *destination->parity; row < pairs.rows(); row += 2) {
      sink_(destination->tensor, 2 * std::get<1>(key) + row * destination->row_bytes,
            pairs.slice_rows(row, row + 1));
    }
  }
  waiting_.clear();
}

}  // namespace burnish
