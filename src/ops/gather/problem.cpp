// From a gather's checked views to the loop nest that the back ends run.
#include "ops/gather/problem.hpp"

#include "core/indexing.hpp"
#include "gridstride/kit/pack_plan.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

/// Joins the elements of each row into the widest words that every row's start and length allow.
void widen_words(Gather& gather) {
  if (!gather.has_rows()) return;
  LoopNest& nest = gather.nest;
  const int bytes = gather.word_bytes();
  // The lowest bit that is set in any byte offset bounds the alignment of them all.
  std::uintptr_t offsets = kit::pack_bytes | (nest.axes[0].size | gather.step) * bytes;
  for (const int operand : {Gather::out, Gather::input}) {
    offsets |= reinterpret_cast<std::uintptr_t>(nest.data[operand]);
    for (int axis = 1; axis < nest.rank; ++axis)
      offsets |= nest.axes[axis].strides[operand] * bytes;
  }
  const int factor = static_cast<int>(offsets & -offsets) / bytes;
  nest.axes[0].size /= factor;
  gather.step /= factor;
  for (const int operand : {Gather::out, Gather::input}) {
    nest.element_sizes[operand] *= factor;
    for (int axis = 1; axis < nest.rank; ++axis) nest.axes[axis].strides[operand] /= factor;
  }
  nest.simplify();
}

}  // namespace

void run_gather(const Call& call, const ConstView& input, int axis, const ConstView& index,
                const View& out) {
  if (index.count() == 0) return;
  const ConstView source = with_an_axis(input);
  const std::int64_t limit = source.shape()[axis];
  check_index_values(call.name(), index, axis, limit);

  // The input as every index 0 would read it: with the shape of `out`, and still along `axis`.
  Dims strides = source.strides();
  const std::int64_t step = std::exchange(strides[axis], 0);
  const ConstView first(source.data(), source.dtype(), index.shape(), strides, source.device());
  const ConstView target = with_an_axis(out);
  Gather gather{make_loop_nest(std::array{&target, &first, &index}), limit > 1 ? step : 0, limit,
                axis};
  widen_words(gather);
  if (call.device().is_cpu()) {
    gather_cpu(gather);
  } else if constexpr (cuda::built) {
    gather_cuda(call, gather);
  }
}

}  // namespace gridstride::detail
