// The extension module behind the Python API. It converts arguments and calls the public headers.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>

#include "bindings.h"
#include "burnish/arrays.h"
#include "burnish/error.h"

namespace burnish {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

struct ElementType {
  const char* name;
  Code code;
  uint8_t bits;

  [[nodiscard]] nb::dlpack::dtype dlpack() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr auto kTypes = std::to_array<ElementType>({
    {"F32", Code::Float, 32},
    {"F16", Code::Float, 16},
    {"BF16", Code::Bfloat, 16},
    {"F8_E4M3", Code::Float8_E4M3FN, 8},
    {"F64", Code::Float, 64},
    {"I8", Code::Int, 8},
    {"I32", Code::Int, 32},
    {"I64", Code::Int, 64},
    {"U8", Code::UInt, 8},
    {"U16", Code::UInt, 16},
    {"BOOL", Code::Bool, 8},
});

template <typename Matches>
const ElementType& find_type(Matches matches) {
  for (const ElementType& type : kTypes) {
    if (matches(type)) return type;
  }
  throw nb::type_error("Burnish does not support arrays of this element type.");
}

// Wraps an array without copying it. `dtype` overrides the array's own type, for types that NumPy
// can hold but not export.
Array borrow(const nb::ndarray<nb::ro>& array, const std::optional<std::string>& dtype) {
  if (array.device_type() != nb::device::cpu::value) {
    throw nb::value_error("The array is not in host memory. Move it to the CPU.");
  }
  int64_t stride = 1;
  for (size_t axis = array.ndim(); axis-- > 0; stride *= array.shape_ptr()[axis]) {
    if (array.size() > 0 && array.shape(axis) > 1 && array.stride(axis) != stride) {
      throw nb::value_error(
          "The array is not contiguous in row-major order. Pass a contiguous copy.");
    }
  }
  const ElementType& type = find_type([&](auto known) { return known.dlpack() == array.dtype(); });
  return {dtype.value_or(type.name),
          {array.shape_ptr(), array.shape_ptr() + array.ndim()},
          const_cast<void*>(array.data()),
          std::make_shared<nb::ndarray<nb::ro>>(array)};
}

// Returns an object with `__dlpack__` that shares the array's memory, viewed as `dtype`.
nb::ndarray<nb::array_api> lend(const Array& array, const std::string& dtype) {
  const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
  const nb::capsule owner(new Array(array),
                          [](void* kept) noexcept { delete static_cast<Array*>(kept); });
  const ElementType& type = find_type([&](auto known) { return known.name == dtype; });
  return {array.data, shape.size(), shape.data(), owner, nullptr, type.dlpack()};
}

void define_arrays(nb::module_& module) {
  const auto unlocked = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Array>(module, "Array")
      .def(nb::init<>())
      .def_ro("dtype", &Array::dtype)
      .def("lend", lend);
  nb::class_<ArrayScheme>(module, "ArrayScheme")
      .def(nb::init<std::string, std::optional<int64_t>>(), nb::arg(), nb::arg().none());
  nb::class_<Runtime>(module, "Runtime").def(nb::init<int>());
  module.def("borrow", borrow);
  module.def("borrow_to_write",
             [](const nb::ndarray<>& array, const std::optional<std::string>& dtype) {
               return borrow(nb::ndarray<nb::ro>(array), dtype);
             });
  module.def("pack", pack, unlocked);
  module.def("unpack", unpack, unlocked);
  module.def("pack_fp4", pack_fp4, unlocked);
  module.def("unpack_fp4", unpack_fp4, unlocked);
  module.def("pack_int", pack_int, unlocked);
  module.def("unpack_int", unpack_int, unlocked);
  module.def("pack_sparse", pack_sparse, unlocked);
  module.def("unpack_sparse", unpack_sparse, unlocked);
}

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* type = error.kind() == Error::Kind::kInput ? "InputError" : "MachineError";
    if (error.kind() == Error::Kind::kQuality) type = "QualityError";
    PyErr_SetString(nb::module_::import_("burnish._errors").attr(type).ptr(), error.what());
  }
}

}  // namespace
}  // namespace burnish

NB_MODULE(_core, module) {
  nanobind::register_exception_translator(burnish::translate_error);
  burnish::define_arrays(module);
  burnish::define_jobs(module);
  burnish::define_sparse(module);
}
