#include "burnish/arrays.h"

#include <cstring>

#include "algorithms/solvers/scales.h"
#include "base/error.h"
#include "base/text.h"
#include "execution/slab_passes.h"
#include "pipeline/job.h"
#include "quant/formats/bitmask.h"
#include "quant/weights/slabs.h"

namespace burnish {
namespace {

constexpr Grid kFp4{.bits = 4, .floating = true};

DType type_named(const std::string& name, const std::string& role) {
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  throw InputError("The type of `{}` is \"{}\"; expected a name such as BF16, F32 or U8.", role,
                   name);
}

Tensor view_of(const Array& array, const std::string& role) {
  const DType dtype = type_named(array.dtype, role);
  // A matrix of zeros has no values to store.
  if (role == "compressed" && array.shape == Shape{0}) return {dtype, array.shape};
  const auto positive = [](int64_t length) { return length > 0 && length <= INT32_MAX; };
  if (!std::all_of(array.shape.begin(), array.shape.end(), positive) || array.data == nullptr) {
    throw InputError("`{}` has shape {}; expected some elements.", role, to_string(array.shape));
  }
  if (reinterpret_cast<uintptr_t>(array.data) % size_of(dtype) != 0) {
    throw InputError("`{}` is not aligned to its elements. Pass a copy.", role);
  }
  return {dtype, array.shape, {array.owner, static_cast<std::byte*>(array.data)}};
}

Tensor matrix_of(const Array& array, const std::string& role, DType expected) {
  Tensor tensor = view_of(array, role);
  const bool any_float = is_weight_type(expected);
  if (array.shape.size() != 2 ||
      (any_float ? !is_weight_type(tensor.dtype()) : tensor.dtype() != expected)) {
    throw InputError("`{}` is {} {}; expected a matrix of {}.", role, array.dtype,
                     to_string(array.shape), any_float ? "BF16, F16 or F32" : name_of(expected));
  }
  return tensor;
}

// Returns the caller's array if one was given, and otherwise a new one.
Array result_array(const Array& out, DType dtype, const Shape& shape,
                   const std::string& role = "out") {
  if (out.data == nullptr) {
    const auto tensor = std::make_shared<Tensor>(dtype, shape);
    return {std::string(name_of(dtype)), shape, tensor->row(0), tensor};
  }
  if (view_of(out, role).dtype() != dtype || out.shape != shape) {
    throw InputError("`{}` is {} {}; expected {} {}.", role, out.dtype, to_string(out.shape),
                     name_of(dtype), to_string(shape));
  }
  return out;
}

Array float_result(const Array& out, DType usual, const Shape& shape) {
  const DType dtype = out.dtype.empty() ? usual : type_named(out.dtype, "out");
  if (!is_weight_type(dtype))
    throw InputError("`out` is {}; expected BF16, F16 or F32.", out.dtype);
  return result_array(out, dtype, shape);
}

class ArrayStore final : public TensorStore {
 public:
  explicit ArrayStore(const Arrays& arrays) {
    for (const auto& [name, array] : arrays) {
      const Tensor& tensor = tensors_[name] = view_of(array, name);
      infos_[name] = {name, tensor.dtype(), tensor.shape()};
    }
  }

  [[nodiscard]] std::string place() const override { return "The set of arrays"; }
  [[nodiscard]] std::string place_of(const std::string& name) const override {
    return "`" + name + "`";
  }
  [[nodiscard]] const TensorInfo* find(const std::string& name) const override {
    return infos_.contains(name) ? &infos_.at(name) : nullptr;
  }
  void read(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    std::memcpy(bytes.data(), &tensors_.at(name).bytes()[offset], bytes.size());
  }
  Tensor fetch_raw(Backend& /*backend*/, const std::string& name, int64_t offset,
                   const Shape& shape) const override {
    const Tensor& whole = tensors_.at(name);
    const int64_t first = offset / size_of(whole.dtype());
    return whole.reshape({element_count(whole.shape())})
        .slice_columns(first, first + element_count(shape))
        .reshape(shape);
  }

 private:
  std::map<std::string, Tensor> tensors_;
  std::map<std::string, TensorInfo> infos_;
};

template <typename Result = Done, typename Run>
Result for_each_slab(Context& context, const Shape& shape, int64_t unit, Run run) {
  return run_slab_passes<Result>(context.log, {{shape[0], shape[1], unit, run}},
                                 context.backend.sizes())[0];
}

Tensor finite_rows(Backend& backend, const Tensor& x, const char* role, int64_t begin,
                   int64_t end) {
  Tensor rows = backend.upload(x.slice_rows(begin, end));
  if (const std::optional<int64_t> index = backend.find_non_finite(rows)) {
    throw InputError("`{}` holds a NaN or an infinity at [{}, {}].", role,
                     begin + *index / x.columns(), *index % x.columns());
  }
  return rows;
}

Encoding encoding_of(const ArrayScheme& scheme) {
  Encoding encoding = find_preset(scheme.name);
  if (scheme.group_size) {
    encoding.weights = encoding.weights.with_group_size(*scheme.group_size, "group_size");
  }
  return encoding;
}

}  // namespace

Arrays pack(const Array& weight, const ArrayScheme& scheme, const Arrays& out,
            const Runtime& runtime) {
  const Tensor x = matrix_of(weight, "weight", DType::kF32);
  const QuantizedLayer layer{"", encoding_of(scheme), x.rows(), x.columns(), x.dtype()};
  if (!layer.scheme().divides(x.columns())) {
    throw InputError("`weight` has {} columns, which do not split into {}.", x.columns(),
                     layer.scheme().granularity());
  }
  Arrays result;
  const TensorSink sink = [&](const std::string& name, int64_t offset, const Tensor& part) {
    std::memcpy(static_cast<std::byte*>(result.at(name).data) + offset, part.host().row(0),
                part.storage_bytes());
  };
  run_job(alone(runtime), [&](Context& context) {
    for (const LayerTensor& tensor : layer.tensors()) {
      const Array given = out.contains(tensor.name) ? out.at(tensor.name) : Array();
      result[tensor.name] =
          result_array(given, tensor.dtype, tensor.shape, "out[" + tensor.name + "]");
    }
    for (const auto& [name, array] : out) {
      if (!result.contains(name))
        throw InputError("`out` has `{}`, which {} does not.", name, scheme.name);
    }
    const auto range_of = [&](int64_t begin, int64_t end) {
      return context.backend.range(finite_rows(context.backend, x, "weight", begin, end));
    };
    const bool spans_rows = layer.scheme().spans_rows();
    const Range whole =
        spans_rows ? for_each_slab<Range>(context, x.shape(), 1, range_of) : Range();
    for_each_slab(context, x.shape(), slab_unit(layer), [&](int64_t begin, int64_t end) {
      const Tensor rows = spans_rows ? x.slice_rows(begin, end)
                                     : finite_rows(context.backend, x, "weight", begin, end);
      const QuantParams params = fit_min_max(context.backend, rows, layer.scheme(), whole);
      store_slab(context.backend, layer, begin, {.params = params, .unrounded = rows}, sink);
      return Done{};
    });
  });
  return result;
}

Array unpack(const Arrays& tensors, const ArrayScheme& scheme, const Array& out,
             const Runtime& runtime) {
  const ArrayStore store(tensors);
  Encoding encoding = encoding_of(scheme);
  // For schemes such as W4A8, `compress` packs the codes and compressed-tensors does not.
  if (tensors.contains("weight_packed"))
    encoding.format = default_format(encoding.weights, /*quantizes_inputs=*/false);
  const QuantizedLayer layer = describe_layer(store, "", encoding);
  return result_of_job(alone(runtime), [&](Context& context) {
    Array result = float_result(out, layer.dtype, {layer.rows, layer.columns});
    const Tensor values = view_of(result, "out");
    for_each_slab(context, values.shape(), slab_unit(layer), [&](int64_t begin, int64_t end) {
      context.backend.decode(load_slab(context.backend, store, layer, begin, end),
                             values.slice_rows(begin, end));
      return Done{};
    });
    return result;
  });
}

Array pack_fp4(const Array& values, const Array& out, const Runtime& runtime) {
  const Tensor x = matrix_of(values, "values", DType::kF32);
  if (x.columns() % 2 != 0) {
    throw InputError("`values` has {} columns; expected an even number.", x.columns());
  }
  return result_of_job(alone(runtime), [&](Context& context) {
    Array result = result_array(out, DType::kU8, {x.rows(), x.columns() / 2});
    const Tensor bytes = view_of(result, "out");
    for_each_slab(context, x.shape(), 1, [&](int64_t begin, int64_t end) {
      const Tensor rows = finite_rows(context.backend, x, "values", begin, end);
      context.backend.encode(rows, {kFp4}, {4}, bytes.slice_rows(begin, end));
      return Done{};
    });
    return result;
  });
}

Array unpack_fp4(const Array& packed, const Array& out, const Runtime& runtime) {
  const Tensor bytes = matrix_of(packed, "packed", DType::kU8);
  const PackedWeight weight{bytes, {4}, 2 * bytes.columns(), {kFp4}};
  return result_of_job(alone(runtime), [&](Context& context) {
    Array result = float_result(out, DType::kBF16, {bytes.rows(), weight.columns});
    context.backend.decode(weight, view_of(result, "out"));
    return result;
  });
}

Array pack_int(const Array& codes, int bits, const Array& out, const Runtime& runtime) {
  const Tensor x = matrix_of(codes, "codes", DType::kI8);
  require_range("bits", bits, 1, 8);
  const Grid grid{bits};
  const BitLayout fields = BitLayout::offset_binary(bits);
  return result_of_job(alone(runtime), [&](Context& context) {
    Array result =
        result_array(out, DType::kI32, {x.rows(), fields.length(x.columns(), DType::kI32)});
    const Tensor words = view_of(result, "out");
    for_each_slab(context, x.shape(), 1, [&](int64_t begin, int64_t end) {
      const Range range = context.backend.range(x.slice_rows(begin, end));
      if (range.low < grid.min() || range.high > grid.max()) {
        throw InputError("`codes` holds {}; {} bits hold {} to {}.",
                         range.low < grid.min() ? range.low : range.high, bits, grid.min(),
                         grid.max());
      }
      context.backend.pack(x.slice_rows(begin, end), fields, words.slice_rows(begin, end));
      return Done{};
    });
    return result;
  });
}

Array unpack_int(const Array& packed, int bits, int64_t columns, const Array& out,
                 const Runtime& runtime) {
  const Tensor words = matrix_of(packed, "packed", DType::kI32);
  require_range("bits", bits, 1, 8);
  require_range("columns", columns, 1);
  const BitLayout fields = BitLayout::offset_binary(bits);
  if (words.columns() != fields.length(columns, DType::kI32)) {
    throw InputError("`packed` has {} in a row, but {} of {} bits take {}.",
                     count_of(words.columns(), "word"), count_of(columns, "code"), bits,
                     fields.length(columns, DType::kI32));
  }
  return result_of_job(alone(runtime), [&](Context& context) {
    Array result = result_array(out, DType::kI8, {words.rows(), columns});
    context.backend.unpack(words, fields, view_of(result, "out"));
    return result;
  });
}

Arrays pack_sparse(const Array& values, const std::string& format, const Runtime& runtime) {
  const Tensor x = view_of(values, "values");
  if (values.shape.size() != 2 || size_of(x.dtype()) > 4) {
    throw InputError("`values` is {} {}; expected a matrix with elements of up to four bytes.",
                     values.dtype, to_string(values.shape));
  }
  const bool paired = Json::parse(Json(format).dump(), "`format`")
                          .choice({std::string(kBitmask.name), std::string(kBitmask24.name)}) == 1;
  Arrays result;
  run_job(alone(runtime), [&](Context& context) {
    SparseTensor tensor{paired ? &kBitmask24 : &kBitmask, "", {"", x.dtype(), x.shape()}};
    const std::optional<ops::IndexedBitmask> marks = mark_rows(context.host, *tensor.format, x);
    if (!marks)
      throw InputError(
          "`values` is not 2:4: each group of four values in a row must have two zeros. Prune it "
          "first.");
    tensor.count = marks->count();
    for (const TensorInfo& part : tensor.layout())
      result[part.name] = {std::string(name_of(part.dtype)), part.shape};
    store_sparse_rows(context.host, tensor, 0, 0, x, *marks,
                      [&](const std::string& name, int64_t /*offset*/, const Tensor& part) {
                        const auto kept = std::make_shared<Tensor>(part.host());
                        result.at(name).data = kept->row(0);
                        result.at(name).owner = kept;
                      });
  });
  return result;
}

Array unpack_sparse(const Arrays& tensors, const Array& out, const Runtime& runtime) {
  const ArrayStore store(tensors);
  const SparseTensor tensor =
      describe_sparse(store, "", tensors.contains("row_offsets") ? kBitmask : kBitmask24);
  Array result = result_array(out, tensor.dense.dtype, tensor.dense.shape);
  const Tensor values = view_of(result, "out");
  run_job(alone(runtime), [&](Context& context) {
    for_each_slab(context, {values.rows(), values.columns()}, 1, [&](int64_t begin, int64_t end) {
      load_sparse_rows(context.backend, store, tensor, begin, values.slice_rows(begin, end));
      return Done{};
    });
  });
  return result;
}

}  // namespace burnish
