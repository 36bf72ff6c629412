// dot and sum: their checks.
#include <array>

#include "gridstride/reduce.hpp"
#include "reduce/reduction.hpp"
#include "runtime/checks.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

void check_vectors(const char* where, Argument a, Argument b) {
  check_view(where, b.name, b.view);
  check_same_device(where, b, a);
  check_same_dtype(where, b, a);
  if (a.view.rank() != 1) {
    fail<ValueError>(where, "expected a to have one axis, got shape ", a.view.shape(),
                     "; flatten it first");
  }
  check_shape(where, b, a.view.shape());
}

void check_result(const char* where, Argument out, Argument input) {
  check_view(where, out.name, out.view);
  check_same_device(where, out, input);
  if (is_float(input.view.dtype())) {
    check_float(where, out);
  } else {
    check_dtype(where, out, DType::int64);
  }
  if (out.view.count() != 1) {
    fail<ValueError>(where, "expected out to have one element, got shape ", out.view.shape());
  }
  check_disjoint(where, out, input);
}

}  // namespace

void reduce(const ConstView& a, const ConstView* b, const View& out, Stream stream,
            const ReductionOverrides& overrides) {
  const char* const where = b != nullptr ? "dot" : "sum";
  const Argument first{b != nullptr ? "a" : "x", a};
  check_view(where, first.name, a);
  if (b != nullptr) check_vectors(where, first, {"b", *b});
  check_result(where, {"out", out}, first);
  if (b != nullptr) check_disjoint(where, {"out", out}, {"b", *b});

  const std::array<const ConstView*, 2> operands{&a, b};
  const Reduction reduction{make_loop_nest(std::span(operands).first(b != nullptr ? 2 : 1)),
                            a.dtype(), Result{out.data(), out.dtype()}, overrides};
  const Call call(where, a.device(), stream);
  if (a.device().is_cpu()) {
    reduce_cpu(reduction);
  } else if constexpr (cuda::built) {
    reduce_cuda(call, reduction);
  }
}

}  // namespace detail

void dot(const ConstView& a, const ConstView& b, const View& out, Stream stream) {
  detail::reduce(a, &b, out, stream);
}

void sum(const ConstView& x, const View& out, Stream stream) {
  detail::reduce(x, nullptr, out, stream);
}

}  // namespace gridstride
