// The operators on partial sums: their checks.
#include <cstring>

#include "core/checks.hpp"
#include "ops/reduce/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

void check_partial(const char* where, Argument partial) {
  check_view(where, partial.name, partial.view);
  check_dtype(where, partial, DType::int64);
  check_shape(where, partial, {partial_sum_words});
  if (partial.view.strides()[0] != 1) {
    fail<ValueError>(where, "expected partial to be dense, got strides ", partial.view.strides());
  }
}

void check_flag(const char* where, Argument open, Argument partial) {
  check_view(where, open.name, open.view);
  check_same_device(where, open, partial);
  check_dtype(where, open, DType::int32);
  check_single(where, open);
  check_disjoint(where, open, partial);
}

/// Exact, unless the type of a `result` is given.
void make_partial(const char* where, const Terms& terms, std::optional<DType> result,
                  const ConstView* open, const View& words, Stream stream) {
  const auto names = check_terms(where, terms);
  const ConstView view = words;
  const Argument partial{"partial", view};
  check_partial(where, partial);
  check_same_device(where, partial, {names[0], terms.a});
  check_disjoint(where, partial, {names[0], terms.a});
  if (terms.b) check_disjoint(where, partial, {names[1], *terms.b});
  if (open != nullptr) check_flag(where, {"open", *open}, partial);
  const DType dtype = terms.a.dtype();
  if (result) check_result_type(where, dtype, Statistic::sum, *result);

  const Destination destination{
      .partial = static_cast<Partial*>(words.data()),
      .exact = !result,
      .wanted = open != nullptr ? static_cast<const std::int32_t*>(open->data()) : nullptr};
  const Rounding rounding{result.value_or(dtype), Statistic::sum, terms.a.count()};
  run(Call(where, words.device(), stream), {nest_of(terms), dtype, rounding, destination});
}

void round_partial(const char* where, const ConstView& words, Statistic statistic, const View& out,
                   const View* open, Stream stream) {
  const Argument partial{"partial", words};
  const ConstView view = out;
  const Argument result{"out", view};
  check_partial(where, partial);
  check_view(where, result.name, view);
  check_same_device(where, result, partial);
  check_result_type(where, out.dtype(), statistic, out.dtype());
  check_single(where, result);
  check_disjoint(where, result, partial);
  if (open != nullptr) {
    check_flag(where, {"open", *open}, partial);
    check_disjoint(where, {"open", *open}, result);
  }

  const PartialRounding rounding{
      static_cast<const Partial*>(words.data()), statistic, out.dtype(), out.data(),
      open != nullptr ? static_cast<std::int32_t*>(open->data()) : nullptr};
  const Call call(where, out.device(), stream);
  if (out.device().is_cpu()) {
    Partial own = *rounding.partial;
    const std::uint64_t low = own.take_rounded(0, out.dtype(), statistic);
    const std::uint64_t high = own.take_rounded(1, out.dtype(), statistic);
    if (!rounding.decide(low, high))
      raise_fault(where, undecided_partial, rounding.fault(low, high));
  } else if constexpr (cuda::built) {
    round_partial_cuda(call, rounding);
  }
}

std::string describe_undecided_partial(const BadData& data) {
  const std::string expected = "expected partial to be exact, or its bounds to settle the result";
  if (data.value < 0) return expected + ", got one with no bounds";
  const auto number = [&](std::int64_t bits) {
    return dispatch(static_cast<DType>(data.value), [&]<class T>(T value) {
      std::memcpy(static_cast<void*>(&value), &bits, sizeof(T));
      return shortest_text(kit::widen(value));
    });
  };
  return expected + ", got bounds from " + number(data.low) + " to " + number(data.high);
}

}  // namespace

const FaultKind undecided_partial{FaultKind::value_error, describe_undecided_partial};

}  // namespace detail

void partial_sum(const Terms& terms, const View& partial, Stream stream) {
  detail::make_partial("partial_sum", terms, std::nullopt, nullptr, partial, stream);
}

void bound_sum(const Terms& terms, DType result, const View& partial, Stream stream) {
  detail::make_partial("bound_sum", terms, result, nullptr, partial, stream);
}

void refine_sum(const Terms& terms, const ConstView& open, const View& partial, Stream stream) {
  detail::make_partial("refine_sum", terms, std::nullopt, &open, partial, stream);
}

void round_sum(const ConstView& partial, Statistic statistic, const View& out, Stream stream) {
  detail::round_partial("round_sum", partial, statistic, out, nullptr, stream);
}

void try_round_sum(const ConstView& partial, Statistic statistic, const View& out, const View& open,
                   Stream stream) {
  detail::round_partial("try_round_sum", partial, statistic, out, &open, stream);
}

}  // namespace gridstride
