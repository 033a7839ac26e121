#pragma once

#include <string>

#include "backend/backend.h"
#include "io/tensor_file.h"

namespace burnish {

/// A source of named tensors, such as a checkpoint or a caller's arrays. Thread-safe.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  /// Names the whole store for error messages.
  [[nodiscard]] virtual std::string place() const = 0;
  /// Names one of the store's tensors for error messages.
  [[nodiscard]] virtual std::string place_of(const std::string& name) const = 0;

  /// Returns null if there is no such tensor.
  [[nodiscard]] virtual const TensorInfo* find(const std::string& name) const = 0;
  /// Like `find`, but throws InputError if there is no such tensor.
  [[nodiscard]] const TensorInfo& at(const std::string& name) const;
  /// Throws InputError unless the store has a tensor of this name, dtype and shape. BF16, F16 and
  /// F32 are interchangeable, and a tensor with one element may have any number of axes.
  void require(const TensorInfo& expected) const;

  /// Fills `bytes` with the data that starts `offset` bytes into a tensor.
  virtual void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const = 0;
  /// Reads a whole tensor into host memory. It is meant for small tensors.
  [[nodiscard]] Tensor read(const std::string& name) const;

  /// Returns the elements that start `offset` bytes into a tensor, in the given shape. The result
  /// is on the host, and may alias the store's own memory.
  virtual Tensor fetch_raw(Backend& backend, const std::string& name, int64_t offset,
                           const Shape& shape) const = 0;
  /// Like `fetch_raw`, but uploads the result to the backend's device. Throws InputError if it
  /// contains a NaN or an infinity.
  Tensor fetch(Backend& backend, const std::string& name, int64_t offset, const Shape& shape) const;

  /// Throws the InputError that reports a NaN or an infinity at the row-major `index` of a tensor.
  [[noreturn]] void reject_value(const std::string& name, int64_t index) const;
};

}  // namespace burnish
