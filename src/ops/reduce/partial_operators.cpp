// The operators on partial sums: their arguments.
#include <cstring>

#include "core/table.hpp"
#include "ops/reduce/problem.hpp"
#include "runtime/cuda.hpp"

namespace gridstride {
namespace detail {
namespace {

// A function, since a user's static initialiser may run before one of ours would.
Spec partial_spec() { return {{partial_sum_words}, DType::int64}; }

/// Strides are not `infer`'s concern, so `run` checks this before it writes.
void check_dense(const char* where, const ConstView& partial) {
  if (partial.strides()[0] == 1) return;
  fail<ValueError>(where, "expected partial to be dense, got strides ", partial.strides());
}

Specs infer_partial(const Arguments& in) {
  if (in.find_input("b").view != nullptr) {
    check_shape(in.where, in.input("b"), in.input("a").view.shape());
  }
  return {partial_spec()};
}

/// The sum is exact, unless the type of a `result` is given. `wanted` is as in `Destination`.
void make_partial(const Call& call, const Arguments& in, std::optional<DType> result,
                  const void* wanted) {
  Terms terms{in.input("a").view};
  if (const ConstView* const b = in.find_input("b").view) terms.b = *b;
  const View& partial = in.output("partial");
  check_dense(in.where, partial);
  const Destination destination{.partial = static_cast<Partial*>(partial.data()),
                                .exact = !result,
                                .wanted = static_cast<const std::int32_t*>(wanted)};
  const DType dtype = terms.a.dtype();
  const Rounding rounding{result.value_or(dtype), Statistic::sum, terms.a.count()};
  run(call, {nest_of(terms), dtype, rounding, destination});
}

struct ExactPartial {
  static constexpr Signature signature{.name = "partial_sum",
                                       .inputs = {tensor("a"), tensor("b").like("a").optional()},
                                       .outputs = {tensor("partial")}};

  static Specs infer(const Arguments& in) { return infer_partial(in); }
  static void run(const Call& call, const Arguments& in) { make_partial(call, in, {}, nullptr); }
};

struct BoundSum {
  static constexpr Signature signature{.name = "bound_sum",
                                       .inputs = ExactPartial::signature.inputs,
                                       .outputs = {tensor("partial")},
                                       .attributes = {attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    check_result_type(in.where, in.input("a").view.dtype(), Statistic::sum, in.get<DType>("dtype"));
    return infer_partial(in);
  }

  static void run(const Call& call, const Arguments& in) {
    make_partial(call, in, in.get<DType>("dtype"), nullptr);
  }
};

struct RefineSum {
  static constexpr Signature signature{
      .name = "refine_sum",
      .inputs = {tensor("a"), tensor("b").like("a").optional(), tensor("undecided")},
      .outputs = {tensor("partial")}};

  static Specs infer(const Arguments& in) {
    check_dtype(in.where, in.input("undecided"), DType::int32);
    check_single(in.where, in.input("undecided"));
    return infer_partial(in);
  }

  static void run(const Call& call, const Arguments& in) {
    make_partial(call, in, {}, in.input("undecided").view.data());
  }
};

/// One of those three for each of many shards, so that a front end pays for one call. "factors"
/// holds a and b for each shard, and "partials" is dense, with a row for each if there are several.
/// It is `bound_sum` if "dtype" is given, and `refine_sum` if "undecided" is.
struct ShardPartials {
  static constexpr Signature signature{
      .name = "partial_sums",
      .inputs = {tensor("undecided").optional(), tensor("factors").optional().repeated()},
      .outputs = {tensor("partials")},
      .attributes = {attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    const std::int64_t shards = std::ssize(in.inputs) / 2;
    return {shards == 1 ? partial_spec() : Spec{{shards, partial_sum_words}, DType::int64}};
  }

  static void run(const Call& call, const Arguments& in) {
    const Input& undecided = in.find_input("undecided");
    auto* words = static_cast<std::int64_t*>(in.output("partials").data());
    for (std::size_t k = 1; k + 1 < in.inputs.size(); k += 2, words += partial_sum_words) {
      const View partial(words, partial_spec().shape, call.device());
      const Input& a = in.inputs[k];
      const Input& b = in.inputs[k + 1];
      if (in.has("dtype")) {
        invoke<BoundSum>({a, b}, {partial}, {in.get<DType>("dtype")}, call.stream());
      } else if (undecided.view != nullptr) {
        invoke<RefineSum>({a, b, undecided}, {partial}, {}, call.stream());
      } else {
        invoke<ExactPartial>({a, b}, {partial}, {}, call.stream());
      }
    }
  }
};

/// `round_sum`, or `try_round_sum`, which has a second output.
template <bool Tries>
struct RoundSum {
  using Outputs = Parameters<TensorParameter>;
  static constexpr Signature signature{
      .name = Tries ? "try_round_sum" : "round_sum",
      .inputs = {tensor("partial", Types::int64)},
      .outputs = Tries ? Outputs{tensor("out"), tensor("undecided")} : Outputs{tensor("out")},
      .attributes = {attribute::integer("statistic"), attribute::dtype("dtype")}};

  static Specs infer(const Arguments& in) {
    check_shape(in.where, in.input("partial"), partial_spec().shape);
    const DType dtype = in.get<DType>("dtype");
    check_result_type(in.where, dtype, statistic(in), dtype);
    Specs specs{{in.shape_of_single("out"), dtype}};
    if (Tries) specs.push_back({in.shape_of_single("undecided"), DType::int32});
    return specs;
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& words = in.input("partial").view;
    check_dense(in.where, words);
    const View& out = in.output("out");
    const PartialRounding rounding{
        static_cast<const Partial*>(words.data()), statistic(in), out.dtype(), out.data(),
        Tries ? static_cast<std::int32_t*>(in.output("undecided").data()) : nullptr};
    if (call.device().is_cpu()) {
      Partial own = *rounding.partial;
      const std::uint64_t low = own.take_rounded(0, rounding.dtype, rounding.statistic);
      const std::uint64_t high = own.take_rounded(1, rounding.dtype, rounding.statistic);
      if (rounding.decide(low, high)) return;
      raise_fault(in.where, undecided_partial, rounding.fault(low, high));
    } else if constexpr (cuda::built) {
      round_partial_cuda(call, rounding);
    }
  }

  static Statistic statistic(const Arguments& in) {
    const auto code = in.get<std::int64_t>("statistic");
    if (code < 0 || code > static_cast<int>(Statistic::norm)) {
      fail<ValueError>(in.where, "expected a statistic, got ", code);
    }
    return static_cast<Statistic>(code);
  }
};

std::string describe_undecided_partial(const BadData& data) {
  const std::string expected = "expected partial to be exact, or its bounds to decide the result";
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

Operators partial_sum_operators() {
  return operators_of<ExactPartial, BoundSum, RefineSum, ShardPartials, RoundSum<false>,
                      RoundSum<true>>();
}

}  // namespace detail

using detail::invoke;

void partial_sum(const Terms& terms, const View& partial, Stream stream) {
  invoke<detail::ExactPartial>({terms.a, terms.b}, {partial}, {}, stream);
}

void bound_sum(const Terms& terms, DType result, const View& partial, Stream stream) {
  invoke<detail::BoundSum>({terms.a, terms.b}, {partial}, {result}, stream);
}

void refine_sum(const Terms& terms, const ConstView& undecided, const View& partial,
                Stream stream) {
  invoke<detail::RefineSum>({terms.a, terms.b, undecided}, {partial}, {}, stream);
}

void round_sum(const ConstView& partial, Statistic statistic, const View& out, Stream stream) {
  invoke<detail::RoundSum<false>>({partial}, {out},
                                  {static_cast<std::int64_t>(statistic), out.dtype()}, stream);
}

void try_round_sum(const ConstView& partial, Statistic statistic, const View& out,
                   const View& undecided, Stream stream) {
  invoke<detail::RoundSum<true>>({partial}, {out, undecided},
                                 {static_cast<std::int64_t>(statistic), out.dtype()}, stream);
}

}  // namespace gridstride
