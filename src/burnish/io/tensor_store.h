#pragma once

#include <string>

#include "backend/backend.h"
#include "io/safetensors.h"

namespace burnish {

/// Tensors by name: a checkpoint's, or a caller's arrays. Thread-safe.
class TensorStore {
 public:
  virtual ~TensorStore() = default;

  /// What to call the whole store in messages.
  [[nodiscard]] virtual std::string place() const = 0;
  /// The same for one of its tensors.
  [[nodiscard]] virtual std::string place_of(const std::string& name) const = 0;

  /// Null if there is no such tensor.
  [[nodiscard]] virtual const TensorInfo* find(const std::string& name) const = 0;
  /// Throws InputError instead.
  [[nodiscard]] const TensorInfo& at(const std::string& name) const;
  /// Throws InputError unless there is such a tensor. One weight type does for another, and a
  /// single value may have any number of axes.
  void require(const TensorInfo& expected) const;

  /// Fills `bytes` from `offset` bytes into a tensor.
  virtual void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const = 0;
  /// A small tensor, on the heap.
  [[nodiscard]] Tensor read(const std::string& name) const;

  /// The elements from `offset` bytes into a tensor, in a shape of the caller's. They are on the
  /// host, and may be the store's own memory.
  virtual Tensor fetch_raw(Backend& backend, const std::string& name, int64_t offset,
                           const Shape& shape) const = 0;
  /// The same on the back end's device. Throws InputError if they hold a NaN or an infinity.
  Tensor fetch(Backend& backend, const std::string& name, int64_t offset, const Shape& shape) const;

  /// Throws the InputError for a NaN or an infinity at that row-major index.
  [[noreturn]] void reject_value(const std::string& name, int64_t index) const;
};

}  // namespace burnish
