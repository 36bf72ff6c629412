// From a scatter's checked views to the loop nests that the back ends run.
#include "ops/scatter/problem.hpp"

#include "ops/scatter/positions.hpp"
#include "runtime/cuda.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {

Scatter make_scatter(const ConstView& input, int axis, const ConstView& index,
                     const ConstView& source, const View& target) {
  const ConstView out = with_an_axis(target);
  Scatter scatter{.limit = out.shape()[axis],
                  .axis = axis,
                  .is_in_place = is_same_view(target, input),
                  .index_data = index.data(),
                  .source_data = source.data(),
                  .input_data = input.data(),
                  .out_data = target.data(),
                  .index_dtype = index.dtype(),
                  .dtype = out.dtype()};
  // The axes in the memory order of `out`, innermost first, so that keys follow that order.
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
    const std::int64_t in_input = input.rank() > 0 ? input.strides()[i] : 0;
    const LoopNest::Axis whole{size, {in_source, out.strides()[i], in_index, 0, in_input}};
    if (i == axis) {
      // A stride that is never taken may be any number.
      scatter.along = whole;
      std::array<std::int64_t, max_operands>& strides = scatter.along.strides;
      if (size == 1) strides[Scatter::source] = strides[Scatter::index] = 0;
      if (scatter.limit == 1) strides[Scatter::out] = strides[Scatter::input] = 0;
    } else {
      scatter.others.add_axis(whole);
      scatter.reaches_all &= size == out.shape()[i];
    }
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
  for (LoopNest* nest : {&scatter.entries, &scatter.columns, &scatter.keys, &scatter.others})
    nest->simplify();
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

}  // namespace gridstride::detail
