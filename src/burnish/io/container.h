#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "base/ranges.h"
#include "tensor/tensor.h"

namespace burnish {

struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;

  [[nodiscard]] int64_t bytes() const { return element_count(shape) * size_of(dtype); }
};

inline int64_t bytes_of(const std::vector<TensorInfo>& tensors) {
  return sum_over(tensors, &TensorInfo::bytes);
}

/// A tensor, and where its bytes start in a file.
struct StoredTensor : TensorInfo {
  int64_t offset = 0;
};

using Metadata = std::map<std::string, std::string>;

/// A file format that holds named tensors after a header. A container knows only its header.
/// Reading, writing, checksums and resuming are the same for all containers; see io/tensor_file.h.
class Container {
 public:
  static constexpr int64_t kMaxTensors = 1'000'000;

  struct Contents {
    Metadata metadata;
    std::map<std::string, StoredTensor> tensors;
  };
  struct Layout {
    std::string header;  // The bytes at the start of the file.
    std::vector<StoredTensor> tensors;
    int64_t file_bytes = 0;
  };

  virtual ~Container() = default;

  /// The extension of the container's files, with its dot.
  [[nodiscard]] virtual std::string_view extension() const = 0;
  /// Throws InputError unless the header is valid and all of its tensors lie within the file.
  [[nodiscard]] virtual Contents read_header(const File& file) const = 0;
  /// Chooses each tensor's offset in a new file.
  [[nodiscard]] virtual Layout lay_out(std::vector<TensorInfo> tensors,
                                       const Metadata& metadata) const = 0;
};

const Container& safetensors();

}  // namespace burnish
