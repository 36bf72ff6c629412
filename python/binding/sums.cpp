// Exact sums: along axes, scattered, and partial.
#include <cstddef>

#include "operators.hpp"
#include "ops/reduce/arithmetic.hpp"
#include "ops/scatter/positions.hpp"

namespace gridstride::python {
namespace {

using AlongAxes = void (*)(const ConstView&, const Dims&, const View&, Stream);

template <AlongAxes Function>
void reduce(Arguments& in, Object x, Object out, Object axes) {
  in.call(Function,
          std::tuple{in.view("x", x), dims_from(nb::cast<nb::tuple>(axes)), in.view("out", out)});
}

void dot_of_vectors(Arguments& in, Object a, Object b, Object out) {
  in.call(dot, std::tuple{in.view("a", a), in.view("b", b), in.view("out", out)});
}

void dots_along_axis(Arguments& in, Object a, Object b, Object out, Object axis) {
  in.call(vecdot,
          std::tuple{in.view("a", a), in.view("b", b), nb::cast<int>(axis), in.view("out", out)});
}

void add_slices(Arguments& in, Object input, Object index, Object source, Object out, Object dim,
                Object alpha) {
  in.call(index_add,
          std::tuple{in.view("input", input), nb::cast<int>(dim), in.view("index", index),
                     in.view("source", source), in.scalar("alpha", alpha), in.view("out", out)});
}

void add_elements(Arguments& in, Object input, Object index, Object source, Object out,
                  Object dim) {
  in.call(scatter_add,
          std::tuple{in.view("input", input), nb::cast<int>(dim), in.view("index", index),
                     in.view("src", source), in.view("out", out)});
}

/// `rest` holds an index for each indexed axis, then `positions`, `out`, its axis, and a tuple with
/// (axis, size, step) for each index.
void put_slices(Object stream, Object allocate, Object values, const nb::args& rest) {
  Arguments in("index_put", stream, allocate);
  const std::size_t count = rest.size() - 4;
  std::vector<detail::IndexedAxis> axes;
  for (std::size_t k = 0; k < count; ++k) {
    const Dims numbers = dims_from(nb::cast<nb::tuple>(rest[count + 3][k]));
    axes.push_back(
        {in.view("index", rest[k]), static_cast<int>(numbers[0]), numbers[1], numbers[2]});
  }
  in.call(detail::index_put,
          std::tuple{in.view("input", rest[count + 1]), nb::cast<int>(rest[count + 2]), axes,
                     in.view("positions", rest[count]), in.view("values", values)});
}

/// One call serves a whole list of tensors. `rest` holds `a` and `b` (or None) for each, a dense
/// output with a partial sum for each, and a result type. With that type it is `bound_sum`, with
/// `open` it is `refine_sum`, and with neither `partial_sum`.
void partial_sums(Object stream, Object allocate, Object open, const nb::args& rest) {
  Arguments in("partial_sum", stream, allocate);
  std::vector<Terms> shards;
  for (std::size_t k = 0; k + 3 < rest.size(); k += 2) {
    shards.push_back({in.view("a", rest[k])});
    if (!rest[k + 1].is_none()) shards.back().b = in.view("b", rest[k + 1]);
  }
  const View rows = in.view("partial", rest[rest.size() - 2]);
  const Object type = rest[rest.size() - 1];
  std::optional<DType> result;
  std::optional<View> flag;
  if (!type.is_none()) result = static_cast<DType>(nb::cast<int>(type));
  if (!open.is_none()) flag = in.view("open", open);
  const auto run = [&](Stream chosen) {
    auto* words = static_cast<std::int64_t*>(rows.data());
    for (const Terms& terms : shards) {
      const View partial(words, DType::int64, {partial_sum_words}, {1}, rows.device());
      if (result) {
        bound_sum(terms, *result, partial, chosen);
      } else if (flag) {
        refine_sum(terms, *flag, partial, chosen);
      } else {
        partial_sum(terms, partial, chosen);
      }
      words += partial_sum_words;
    }
  };
  in.call(run, std::tuple{});
}

Statistic statistic_from(Object code) { return static_cast<Statistic>(nb::cast<int>(code)); }

void round_partial(Arguments& in, Object partial, Object out, Object statistic) {
  in.call(round_sum,
          std::tuple{in.view("partial", partial), statistic_from(statistic), in.view("out", out)});
}

void try_round_partial(Arguments& in, Object partial, Object out, Object open, Object statistic) {
  in.call(try_round_sum, std::tuple{in.view("partial", partial), statistic_from(statistic),
                                    in.view("out", out), in.view("open", open)});
}

}  // namespace

void define_sums(nb::module_& module) {
  define(module, "sum", reduce<sum>);
  define(module, "mean", reduce<mean>);
  define(module, "norm", reduce<norm>);
  define(module, "dot", dot_of_vectors);
  define(module, "vecdot", dots_along_axis);
  define(module, "index_add", add_slices);
  define(module, "scatter_add", add_elements);
  module.def("index_put", put_slices, nb::arg().none(), nb::arg().none(), nb::arg(),
             nb::arg("rest"));
  module.def("partial_sums", partial_sums, nb::arg().none(), nb::arg().none(), nb::arg().none(),
             nb::arg("rest"));
  define(module, "round_sum", round_partial);
  define(module, "try_round_sum", try_round_partial);
  module.attr("partial_sum_words") = partial_sum_words;
  module.attr("count_word") = offsetof(detail::Partial, count) / sizeof(std::int64_t);
}

}  // namespace gridstride::python
