#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"

namespace burnish {

/// A row-major array in host memory, with no gaps. Those that are passed in are never copied, and
/// only an `out` is written to.
struct Array {
  std::string dtype;  ///< As safetensors names it: "BF16", "F16", "F32", "F8_E4M3", "I8", "U8"...
  std::vector<int64_t> shape;
  void* data = nullptr;
  std::shared_ptr<void> owner;  ///< Keeps `data` alive. An argument need not have one.
};

/// A layer's tensors by their suffixes in a checkpoint, such as "weight_packed".
using Arrays = std::map<std::string, Array>;

struct ArrayScheme {
  std::string name;                   ///< A preset, of which only the weights' part counts.
  std::optional<int64_t> group_size;  ///< For integer groups: instead of 128; -1 for whole rows.
};

// All of these throw Error for a wrong type, shape or value.
//
// A function with an `out` writes there if `out.data` is set, which spares it the page faults of a
// new array. It must not overlap an input. A float result has the type `out.dtype`, if that is set.

/// Rounds an [out, in] matrix of BF16, F16 or F32 to nearest, and packs it as a checkpoint does.
/// `out` may hold any of the result's arrays.
BURNISH_API Arrays pack(const Array& weight, const ArrayScheme& scheme, const Arrays& out = {},
                        const Runtime& runtime = {});

/// The values that a layer's tensors stand for: in the type of its scales, or BF16 for NVFP4 and
/// MX.
BURNISH_API Array unpack(const Arrays& tensors, const ArrayScheme& scheme, const Array& out = {},
                         const Runtime& runtime = {});

/// A float matrix, with no scales, to the nearest E2M1 values, two to a U8, and back (to BF16).
BURNISH_API Array pack_fp4(const Array& values, const Array& out = {}, const Runtime& runtime = {});
BURNISH_API Array unpack_fp4(const Array& packed, const Array& out = {},
                             const Runtime& runtime = {});

/// A matrix of signed I8 codes of 1 to 8 bits to the I32 words of `pack-quantized`, and back.
BURNISH_API Array pack_int(const Array& codes, int bits, const Array& out = {},
                           const Runtime& runtime = {});
BURNISH_API Array unpack_int(const Array& packed, int bits, int64_t columns, const Array& out = {},
                             const Runtime& runtime = {});

/// A matrix with elements of up to four bytes as the tensors of "sparse-bitmask" or, if it is 2:4,
/// "sparse-24-bitmask", and back. Nothing is pruned.
BURNISH_API Arrays pack_sparse(const Array& values, const std::string& format,
                               const Runtime& runtime = {});
BURNISH_API Array unpack_sparse(const Arrays& tensors, const Array& out = {},
                                const Runtime& runtime = {});

}  // namespace burnish
