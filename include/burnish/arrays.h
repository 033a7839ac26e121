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

/// A contiguous row-major array in host memory. Arguments are never copied, and only an `out`
/// argument is written to.
struct Array {
  std::string dtype;  ///< As safetensors names it: "BF16", "F16", "F32", "F8_E4M3", "I8", "U8"...
  std::vector<int64_t> shape;
  void* data = nullptr;
  std::shared_ptr<void> owner;  ///< Keeps `data` alive. It may be null in an argument.
};

/// A layer's tensors by their suffixes in a checkpoint, such as "weight_packed".
using Arrays = std::map<std::string, Array>;

struct ArrayScheme {
  std::string name;  ///< A preset. Only its weight scheme is used.
  /// The group size of an integer scheme, instead of 128; -1 for one scale per output channel.
  std::optional<int64_t> group_size;
};

// All the functions below throw Error for a wrong dtype, shape or value.
//
// A function with an `out` argument writes there if `out.data` is set, which avoids the page faults
// of a new array. `out` must not overlap an input. A floating-point result has the dtype
// `out.dtype`, if that is set.

/// Quantizes an [out, in] matrix of BF16, F16 or F32 with round-to-nearest, and packs it as in a
/// checkpoint. `out` may hold any of the result's arrays.
BURNISH_API Arrays pack(const Array& weight, const ArrayScheme& scheme, const Arrays& out = {},
                        const Runtime& runtime = {});

/// Dequantizes a layer's tensors. The result has the dtype of the scales, or BF16 for NVFP4 and MX.
BURNISH_API Array unpack(const Arrays& tensors, const ArrayScheme& scheme, const Array& out = {},
                         const Runtime& runtime = {});

/// `pack_fp4` rounds a float matrix to the nearest E2M1 values, without scales, and packs two per
/// U8. `unpack_fp4` reverses the packing, and returns BF16.
BURNISH_API Array pack_fp4(const Array& values, const Array& out = {}, const Runtime& runtime = {});
BURNISH_API Array unpack_fp4(const Array& packed, const Array& out = {},
                             const Runtime& runtime = {});

/// `pack_int` packs a matrix of signed I8 codes of 1 to 8 bits into the I32 words of
/// `pack-quantized`. `unpack_int` reverses it.
BURNISH_API Array pack_int(const Array& codes, int bits, const Array& out = {},
                           const Runtime& runtime = {});
BURNISH_API Array unpack_int(const Array& packed, int bits, int64_t columns, const Array& out = {},
                             const Runtime& runtime = {});

/// `pack_sparse` encodes a matrix with elements of up to four bytes as the tensors of
/// "sparse-bitmask" or, if the matrix is 2:4, "sparse-24-bitmask". It prunes nothing.
/// `unpack_sparse` reverses it.
BURNISH_API Arrays pack_sparse(const Array& values, const std::string& format,
                               const Runtime& runtime = {});
BURNISH_API Array unpack_sparse(const Arrays& tensors, const Array& out = {},
                                const Runtime& runtime = {});

}  // namespace burnish
