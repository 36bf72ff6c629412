// Scattered sums on the CPU: the choice of a traversal.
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
  const LoopNest::Axis& row = scatter.columns.axes[0];
  const bool rows = row.size >= min_grouped_row && row.strides[Scatter::source] == 1;
  in_default_float_environment([&] {
    (rows ? scatter_rows : scatter_cells)(scatter, summation_of(call.name(), scatter), copy_input);
  });
} catch (const std::bad_alloc&) {
  fail<MemoryError>(call.name(), "out of host memory for scratch");
}

}  // namespace gridstride::detail
