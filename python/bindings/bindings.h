#pragma once

#include <nanobind/nanobind.h>

namespace burnish {

void define_jobs(nanobind::module_& module);
void define_sparse(nanobind::module_& module);

}  // namespace burnish
