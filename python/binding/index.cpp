// Index arithmetic.
#include "operators.hpp"

namespace gridstride::python {
namespace {

void divide(Arguments& in, Object x, Object quotient, Object remainder, Object divisor) {
  in.call(divmod, std::tuple{in.view("x", x), nb::cast<std::int64_t>(divisor),
                             in.view("quotient", quotient), in.view("remainder", remainder)});
}

/// `rest` holds an output for each axis, and then the shape.
void unravel(Object stream, Object allocate, Object indices, const nb::args& rest) {
  Arguments in("unravel_index", stream, allocate);
  const View source = in.view("indices", indices);
  std::vector<View> coordinates;
  for (std::size_t k = 0; k + 1 < rest.size(); ++k)
    coordinates.push_back(in.view("coordinates", rest[k]));
  in.call(unravel_index,
          std::tuple{source, dims_from(nb::cast<nb::tuple>(rest[rest.size() - 1])), coordinates});
}

}  // namespace

void define_index(nb::module_& module) {
  define(module, "divmod", divide);
  module.def("unravel_index", unravel, nb::arg().none(), nb::arg().none(), nb::arg(),
             nb::arg("rest"));
}

}  // namespace gridstride::python
