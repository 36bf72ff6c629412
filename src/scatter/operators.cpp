// index_add and scatter_add: their checks, and the one scatter that both are.
#include "gridstride/elementwise.hpp"
#include "gridstride/scatter.hpp"
#include "runtime/checks.hpp"
#include "runtime/cuda.hpp"
#include "scatter/scatter.hpp"

namespace gridstride {
namespace detail {
namespace {

ConstView with_an_axis(const ConstView& view) {
  return view.rank() > 0 ? view : ConstView(view.data(), view.dtype(), {1}, {1}, view.device());
}

void check_operands(const char* where, Argument input, Argument index, Argument source,
                    Argument out) {
  for (const Argument& argument : {input, index, source, out}) {
    check_view(where, argument.name, argument.view);
    check_same_device(where, argument, input);
  }
  check_output(where, out.name, out.view);
  check_integer(where, index);
  check_same_dtype(where, source, input);
  check_same_dtype(where, out, input);
  check_shape(where, out, input.view.shape());
  if (!is_same_view(out.view, input.view)) check_disjoint(where, out, input);
  check_disjoint(where, out, index);
  check_disjoint(where, out, source);
}

/// The index of `index_add` as `scatter_add` takes it.
ConstView expanded_index(const char* where, const ConstView& index, int axis, const Dims& input,
                         const ConstView& source) {
  if (index.rank() != 1) {
    fail<ValueError>(where, "expected index to have one axis, got shape ", index.shape());
  }
  Dims shape = input;
  shape[axis] = index.shape()[0];
  check_shape(where, {"source", source}, shape);
  Dims strides;
  for (int i = 0; i < shape.size(); ++i) strides.push_back(i == axis ? index.strides()[0] : 0);
  return {index.data(), index.dtype(), shape, strides, index.device()};
}

void check_fit(const char* where, const Dims& index, int axis, const Dims& input,
               const Dims& source) {
  bool fits = index.size() == input.size() && source.size() == input.size();
  for (int i = 0; fits && i < index.size(); ++i)
    fits = index[i] <= source[i] && (i == axis || index[i] <= input[i]);
  if (fits) return;
  fail<ValueError>(where, "expected index to be no larger than src, ", source, ", nor than input, ",
                   input, ", off axis ", axis, ", got shape ", index);
}

Scatter describe(const ConstView& index, int axis, const ConstView& source, const ConstView& out) {
  Scatter scatter{.limit = out.shape()[axis],
                  .index_data = index.data(),
                  .source_data = source.data(),
                  .out_data = const_cast<void*>(out.data()),
                  .index_dtype = index.dtype(),
                  .dtype = out.dtype()};
  std::array<int, max_rank> order{};
  const auto step = [&](int i) { return out.shape()[i] > 1 ? std::abs(out.strides()[i]) : 0; };
  for (int i = 0; i < out.rank(); ++i) {
    order[i] = i;
    for (int j = i; j > 0 && step(order[j]) < step(order[j - 1]); --j)
      std::swap(order[j], order[j - 1]);
  }
  std::int64_t keys = 1;
  for (const int i : std::span(order).first(out.rank())) {
    const std::int64_t size = index.shape()[i];
    const std::int64_t in_source = source.strides()[i];
    const std::int64_t in_index = index.strides()[i];
    if (i != axis && in_index == 0) {
      scatter.columns.add_axis({size, {in_source, out.strides()[i]}});
      continue;
    }
    if (i == axis) scatter.key_step = keys;
    if (in_index == 0) {
      scatter.repeats = size;
      scatter.repeat_stride = size > 1 ? in_source : 0;
    } else {
      scatter.entries.add_axis({size, {in_source, 0, in_index, i == axis ? 0 : keys}});
    }
    const std::int64_t reached = i == axis ? scatter.limit : size;
    scatter.keys.add_axis({reached, {0, out.strides()[i]}});
    keys *= reached;
  }
  for (LoopNest* nest : {&scatter.entries, &scatter.columns, &scatter.keys}) nest->simplify();
  return scatter;
}

}  // namespace

void scatter(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
             const Scalar* alpha, const View& out, Stream stream,
             const ReductionOverrides& overrides) {
  const char* const where = alpha != nullptr ? "index_add" : "scatter_add";
  check_operands(where, {"input", input}, {"index", index},
                 {alpha != nullptr ? "source" : "src", source}, {"out", out});
  const ConstView target = with_an_axis(out);
  const ConstView terms = with_an_axis(source);
  ConstView indices = with_an_axis(index);
  axis = checked_axis(where, axis, target.shape());
  if (alpha != nullptr) {
    dispatch(out.dtype(), [&]<class T>(T) { checked_scalar<T>(where, "alpha", *alpha); });
    indices = expanded_index(where, indices, axis, target.shape(), terms);
  } else if (indices.count() > 0) {
    check_fit(where, indices.shape(), axis, target.shape(), terms.shape());
  }
  if (indices.count() > 0 && target.shape()[axis] == 0) fail<IndexError>(where, bad_index_message);

  const Call call(where, out.device(), stream);
  const auto copy_input = [&] {
    if (!is_same_view(out, input)) copy(input, out, stream);
  };
  if (indices.count() == 0) return copy_input();
  Scatter problem = describe(indices, axis, terms, target);
  problem.alpha = alpha != nullptr ? *alpha : Scalar(1);
  problem.overrides = overrides;
  if (out.device().is_cpu()) {
    scatter_cpu(call, problem, copy_input);
  } else if constexpr (cuda::built) {
    scatter_cuda(call, problem, copy_input);
  }
}

}  // namespace detail

void index_add(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
               const Scalar& alpha, const View& out, Stream stream) {
  detail::scatter(input, axis, index, source, &alpha, out, stream);
}

void scatter_add(const ConstView& input, int axis, const ConstView& index, const ConstView& src,
                 const View& out, Stream stream) {
  detail::scatter(input, axis, index, src, nullptr, out, stream);
}

}  // namespace gridstride
