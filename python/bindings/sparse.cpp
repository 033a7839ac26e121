// Python bindings for burnish/sparse.h.

#include "burnish/sparse.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace burnish {
namespace {

namespace nb = nanobind;
using namespace sparse;

using Listener = std::function<void(int level, std::string_view message)>;

Runtime reporting_to(const Listener& listener) {
  return {.on_log = [&listener](LogLevel level, std::string_view message) {
    listener(static_cast<int>(level), message);
  }};
}

}  // namespace

void define_sparse(nb::module_& module) {
  nb::class_<Parameter>(module, "Parameter")
      .def(nb::init<std::string, std::vector<int64_t>, bool>())
      .def_ro("name", &Parameter::name);
  nb::class_<MaskRequest>(module, "MaskRequest")
      .def_ro("name", &MaskRequest::name)
      .def_ro("mask", &MaskRequest::mask)
      .def_ro("sparsity", &MaskRequest::sparsity);
  nb::class_<Group>(module, "Group")
      .def_ro("parameters", &Group::parameters)
      .def_ro("pattern", &Group::pattern)
      .def_ro("algorithm", &Group::algorithm)
      .def_ro("options", &Group::options);
  nb::class_<Algorithm>(module, "Algorithm").def(nb::init<MaskFunction, bool>());
  nb::class_<Extensions>(module, "Extensions")
      .def(nb::init<Filter, decltype(Extensions::algorithms), decltype(Extensions::init_methods),
                    decltype(Extensions::schedules)>());

  module.def("default_filter", default_filter);
  module.def("top_k", top_k);
  module.def("drop_minimum", drop_minimum);
  module.def("grow_maximum", grow_maximum);
  module.def("select", [](const std::string& patterns, const std::vector<Parameter>& parameters,
                          const Filter& filter, const Listener& listener) {
    return sparse::select(patterns, parameters, filter, reporting_to(listener));
  });
  nb::class_<Sparsifier>(module, "Sparsifier")
      .def("__init__",
           [](Sparsifier* self, const std::string& config, const std::vector<Parameter>& parameters,
              const Extensions& extensions, const Listener& listener) {
             new (self) Sparsifier(config, parameters, extensions, reporting_to(listener));
           })
      .def("groups", &Sparsifier::groups)
      .def("target", &Sparsifier::target)
      .def("needs_gradient", &Sparsifier::needs_gradient)
      .def("step", &Sparsifier::step)
      .def("advance", &Sparsifier::advance)
      .def("is_due", &Sparsifier::is_due)
      .def("next_mask", &Sparsifier::next_mask)
      .def("state", &Sparsifier::state)
      .def("restore", &Sparsifier::restore);
}

}  // namespace burnish
