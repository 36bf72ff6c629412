// index_add, scatter_add and index_put: their checks, and the one scatter that all of them are.
#include "core/checks.hpp"
#include "gridstride/elementwise.hpp"
#include "gridstride/scatter.hpp"
#include "ops/scatter/positions.hpp"
#include "ops/scatter/problem.hpp"
#include "runtime/cuda.hpp"
#include "runtime/threads.hpp"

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
                  .axis = axis,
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

void run(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  if (call.device().is_cpu()) {
    scatter_cpu(call, scatter, copy_input);
  } else if constexpr (cuda::built) {
    scatter_cuda(call, scatter, copy_input);
  }
}

void run(const Call& call, const PositionPass& pass) {
  if (call.device().is_cpu()) {
    const auto report = [&](const BadData& data) { raise_fault(call.name(), bad_index, data); };
    const std::int64_t count = pass.map.count();
    parallel_for(count, 24.0 * static_cast<double>(count),
                 [&](std::int64_t begin, std::int64_t end) {
                   for (std::int64_t item = begin; item < end; ++item) pass(item, report);
                 });
  } else if constexpr (cuda::built) {
    run_positions_cuda(call, pass);
  }
}

/// Any index into an empty axis is bad, so a GPU need not be asked for its value.
[[noreturn]] void refuse_empty_axis(const char* where, const ConstView& index, int axis) {
  if (index.device().is_cuda()) {
    fail<IndexError>(where, "expected no index, since axis ", axis, " has size 0, got shape ",
                     index.shape());
  }
  const std::int64_t first = index.dtype() == DType::int32
                                 ? *static_cast<const std::int32_t*>(index.data())
                                 : *static_cast<const std::int64_t*>(index.data());
  raise_fault(where, bad_index, {first, 0, 0, axis});
}

std::string describe_index(const BadData& data) {
  return "expected each of index to be at least " + std::to_string(data.low) + " and less than " +
         std::to_string(data.high) + ", the size of axis " + std::to_string(data.axis) + ", got " +
         std::to_string(data.value);
}

}  // namespace

const FaultKind bad_index{FaultKind::index_error, describe_index};

void scatter(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
             const Scalar* alpha, const View& out, Stream stream) {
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
  if (indices.count() > 0 && target.shape()[axis] == 0) refuse_empty_axis(where, index, axis);

  const Call call(where, out.device(), stream);
  const auto copy_input = [&] {
    if (!is_same_view(out, input)) copy(input, out, stream);
  };
  if (indices.count() == 0) return copy_input();
  Scatter problem = describe(indices, axis, terms, target);
  problem.alpha = alpha != nullptr ? *alpha : Scalar(1);
  run(call, problem, copy_input);
}

void index_put(const View& out, int axis, std::span<const IndexedAxis> axes, const View& positions,
               const ConstView& values, Stream stream) {
  constexpr const char* where = "index_add for index_put";
  const ConstView target = out;
  const ConstView memory = positions;
  const Argument written{"input", target};
  for (const Argument& argument : {written, {"values", values}, {"positions", memory}}) {
    check_view(where, argument.name, argument.view);
    check_same_device(where, argument, written);
  }
  check_same_dtype(where, {"values", values}, written);
  check_disjoint(where, written, {"values", values});
  for (const IndexedAxis& indexed : axes) {
    const Argument index{"index", indexed.index};
    check_view(where, index.name, index.view);
    check_same_device(where, index, written);
    check_integer(where, index);
    check_disjoint(where, written, index);
  }
  const ConstView flat(memory.data(), DType::int64, {memory.count()}, {1}, memory.device());
  const ConstView indices = expanded_index(where, flat, axis, target.shape(), values);

  // One call, so that a bad index is reported once, and the other terms are still added.
  const Call call(where, out.device(), stream);
  if (indices.count() == 0) return;
  for (const IndexedAxis& indexed : axes) {
    const LoopNest nest = make_loop_nest(std::array{&memory, &indexed.index});
    run(call, PositionPass{NestMap<2>(nest), reinterpret_cast<std::int64_t*>(nest.data[0]),
                           nest.data[1], indexed.index.dtype(), indexed.axis, indexed.size,
                           indexed.step, &indexed == axes.data()});
  }
  run(call, describe(indices, axis, values, target), [] {});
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
