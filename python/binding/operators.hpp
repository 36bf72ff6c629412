// The library's table of operators, as `_native.operators`.
#pragma once

#include <nanobind/nanobind.h>

namespace gridstride::python {

void define_operators(nanobind::module_& module);

}  // namespace gridstride::python
