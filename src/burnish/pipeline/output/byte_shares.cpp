#include "pipeline/output/byte_shares.h"

#include <numeric>
#include <set>

namespace burnish {
namespace {

enum Part { kDense, kCodes, kScales, kEmbeddings, kTower, kRest, kParts };
constexpr std::array kNames = {"dense linear layers", "codes",        "scales and zero points",
                               "embeddings and head", "vision tower", "norms, biases and the rest"};

Part part_of(Role role) {
  if (role == Role::kEmbedding || role == Role::kHead) return kEmbeddings;
  if (role == Role::kTower) return kTower;
  return role == Role::kLinear ? kDense : kRest;
}

std::array<int64_t, kParts> count_bytes(const Source& source) {
  std::array<int64_t, kParts> bytes{};
  for (const StoredWeight* weight : source.weights->quantized()) {
    for (const LayerTensor& tensor : weight->layer->tensors())
      bytes[tensor.holds == TensorRole::kCodes ? kCodes : kScales] += tensor.bytes();
  }
  Log silent;
  const LayerIndex layer_index = index_layers(source, silent);
  std::set<const StoredWeight*> counted;
  for (const LinearLayer* layer : layer_index.layers()) {
    const StoredWeight& weight = layer->weight.weight();
    if (!weight.layer && counted.insert(&weight).second)
      bytes[part_of(layer->role)] += weight.bytes();
  }
  const int64_t total = source.checkpoint().file_bytes();
  // A tensor in a bitmask format is listed at its dense size.
  if (source.weights->sparse_tensors() > 0) {
    int64_t& shrunk = bytes[bytes[kCodes] > 0 ? kCodes : kDense];
    shrunk -= std::min(shrunk, bytes_of(source.checkpoint().tensors()) - total);
  }
  // Scales that are stored as exponents may be listed as floats, or once for each row.
  if (source.checkpoint().is_rearranged()) {
    const int64_t excess = bytes_of(source.checkpoint().tensors()) - total;
    bytes[kScales] -= std::clamp<int64_t>(excess, 0, bytes[kScales]);
  }
  bytes[kRest] += total - std::reduce(bytes.begin(), bytes.end());
  return bytes;
}

}  // namespace

Json compare_bytes(const Source& before, const Source& after) {
  const std::array<int64_t, kParts> first = count_bytes(before);
  const std::array<int64_t, kParts> second = count_bytes(after);
  std::vector<Json> parts;
  for (size_t i = 0; i < kParts; ++i) {
    if (first[i] == 0 && second[i] == 0) continue;
    parts.push_back(
        Json::object({{"part", kNames[i]}, {"before", first[i]}, {"after", second[i]}}));
  }
  return Json::array(parts);
}

}  // namespace burnish
