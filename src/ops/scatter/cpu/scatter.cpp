// Scattered sums on the CPU: the check of the indices, and the choice of a traversal.
#include <atomic>
#include <cmath>
#include <new>

#include "core/checks.hpp"
#include "ops/scatter/cpu/traversals.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

using namespace cpu;

/// The shortest row for `scatter_rows`. For shorter ones, sorting costs more than vector loops
/// save.
constexpr std::int64_t min_grouped_row = 16;

void check_indices(const char* where, const Scatter& scatter) {
  LoopNest nest;
  for (const LoopNest::Axis& axis : std::span(scatter.entries.axes).first(scatter.entries.rank))
    nest.add_axis({axis.size, {axis.strides[Scatter::index]}});
  nest.simplify();
  const NestLocator places(nest);
  const auto last = static_cast<std::uint64_t>(scatter.limit - 1);
  const std::int64_t stride = nest.axes[0].strides[0];
  const double bytes = static_cast<double>(nest.count()) * size_of(scatter.index_dtype);
  const auto visit = [&](std::int64_t begin, std::int64_t end, auto use) {
    with_indices(scatter, [&](const auto* indices) {
      places.sequence().part(begin, end - begin).for_each_stretch([&](std::int64_t, Stretch run) {
        for (std::int64_t i = 0; i < run.length; ++i) use(indices[run.offsets[0] + i * stride]);
      });
    });
  };
  std::atomic<bool> any_bad = false;
  parallel_for(nest.count(), bytes, [&](std::int64_t begin, std::int64_t end) {
    std::uint64_t signs = 0;
    visit(begin, end, [&](std::uint64_t index) { signs |= index | (last - index); });
    if (signs >> 63 != 0) any_bad = true;
  });
  if (!any_bad) return;
  // One thread finds the first, so that the message does not depend on the thread count.
  visit(0, nest.count(), [&](std::int64_t index) {
    if (index < 0 || index >= scatter.limit)
      raise_fault(where, bad_index, {index, 0, scatter.limit, scatter.axis});
  });
}

Summation summation_of(const char* where, const Scatter& scatter) {
  const Scale alpha = dispatch(scatter.dtype, [&]<class T>(T) {
    const auto value = checked_scalar<T>(where, "alpha", scatter.alpha);
    if constexpr (kit::is_float<T>) {
      return Scale{.real = value};
    } else {
      return Scale{.integer = static_cast<std::uint64_t>(value)};
    }
  });
  const auto* const source = static_cast<const std::byte*>(scatter.source_data);
  // The fast passes compute alpha * sum. That equals the sum of alpha * term only if alpha is
  // finite.
  return {.factors = {scatter.dtype, false, {source, source}, false},
          .rounding = {scatter.dtype},
          .out = static_cast<std::byte*>(scatter.out_data),
          .force_exact = scatter.force_exact || !std::isfinite(alpha.real),
          .scale = alpha,
          .has_initial_values = true};
}

}  // namespace

void scatter_cpu(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) try {
  check_indices(call.name(), scatter);
  const LoopNest::Axis& row = scatter.columns.axes[0];
  const bool rows = row.size >= min_grouped_row && row.strides[Scatter::source] == 1;
  in_default_float_environment([&] {
    (rows ? scatter_rows : scatter_cells)(scatter, summation_of(call.name(), scatter), copy_input);
  });
} catch (const std::bad_alloc&) {
  fail<MemoryError>(call.name(), "out of host memory for scratch");
}

}  // namespace gridstride::detail
