// How operators enter the module. Each takes a stream and an allocator (see Arguments), its inputs,
// its outputs, and then its options. The package around it makes the outputs.
#pragma once

#include "arguments.hpp"

namespace gridstride::python {

using Object = nb::handle;

/// Defines `name(stream, allocate, objects...)` as `body(arguments, objects...)`.
template <class... Objects>
void define(nb::module_& module, const char* name, void (*body)(Arguments&, Objects...)) {
  module.def(
      name,
      [name, body](Object stream, Object allocate, Objects... objects) {
        Arguments arguments(name, stream, allocate);
        body(arguments, objects...);
      },
      nb::arg().none(), nb::arg().none(),
      (static_cast<void>(sizeof(Objects)), nb::arg().none())...);
}

inline Dims dims_from(const nb::tuple& values) {
  Dims dims;
  for (const Object value : values) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

void define_sums(nb::module_& module);
void define_index(nb::module_& module);
void define_pooling(nb::module_& module);

}  // namespace gridstride::python
