#pragma once

#include <nanobind/nanobind.h>

namespace gridstride::python::torch {

/// Adds the functions that put kernels into PyTorch's dispatcher, and take them out.
void define_kernels(nanobind::module_& module);

}  // namespace gridstride::python::torch
