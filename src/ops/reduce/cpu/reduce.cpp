// Reductions on the CPU: how their outputs are cut into tiles and shared among threads.
#include <cmath>

#include "exact/cpu/passes.hpp"
#include "gridstride/runtime.hpp"
#include "ops/reduce/problem.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

using namespace cpu;

/// The terms in a tile of contiguous rows. More spread a tile's fixed cost; fewer let a long row
/// have a tile to itself, so that it is read from end to end.
constexpr std::int64_t terms_per_tile = 16384;

/// With this many tiles for each thread, an uneven split of the tiles wastes little.
constexpr int balanced_tiles_per_thread = 8;

/// Threads share a tile's terms only if there are this many for each tile, counting at most
/// `max_counted_tiles`. Sharing balances the load, but costs a fork and a merge for every tile.
constexpr std::int64_t min_shared_terms = 64;
constexpr std::int64_t max_counted_tiles = 4;

Factors factors_of(const AxisReduction& reduction) {
  const LoopNest& outputs = reduction.outputs;
  const auto moves_alike = [](const LoopNest& nest) {
    return std::ranges::all_of(nest.axes, [](const LoopNest::Axis& axis) {
      return axis.strides[AxisReduction::a] == axis.strides[AxisReduction::b];
    });
  };
  const std::array<const std::byte*, 2> data{outputs.data[AxisReduction::a],
                                             outputs.data[AxisReduction::b]};
  const bool products = reduction.terms.operands == 2;
  const bool squares = data[0] == data[1] && moves_alike(outputs) && moves_alike(reduction.terms);
  return {reduction.dtype, products, data, products && !squares};
}

/// Calls `body` with all the sums of a reduction, in the default float environment.
void with_sums(const AxisReduction& reduction, FunctionRef<void(const Sums&)> body) {
  const Summation summation{factors_of(reduction), reduction.rounding,
                            reduction.outputs.data[AxisReduction::out], reduction.force_exact};
  const NestLocator outputs(reduction.outputs);
  const NestLocator terms(reduction.terms);
  in_default_float_environment([&] {
    body({summation, outputs.sequence(), terms.sequence(), true});
  });
}

/// Computes the bounds of `partial`, which must be zero. They come from the first pass, unless
/// `exact` is set or that pass overflows.
void fill_partial(const Sums& sums, bool exact, Partial& partial) {
  const bool floats = is_float(sums.summation.factors.dtype);
  if (!exact || !floats) {
    Tile tile(sums.summation, 1);
    sums.estimate(tile);
    const Estimates sum = tile.sums();
    if (!floats) return partial.set_integer(kit::bit_cast<std::uint64_t>(*sum.head));
    const double radius = *sum.error * error_margin;
    if (std::isfinite(*sum.head + *sum.tail + radius)) {
      for (int side = 0; side < 2; ++side) {
        for (const double part : {*sum.head, *sum.tail, side == 0 ? -radius : radius})
          partial.bounds[side].add(term_of(part));
        partial.bounds[side].carry();
      }
      return;
    }
  }
  sums.add_exactly({partial.bounds, 1});
  partial.bounds[0].carry();
  partial.bounds[1] = partial.bounds[0];
}

}  // namespace

void reduce_axes_cpu(const AxisReduction& reduction) {
  with_sums(reduction, [&](const Sums& all) {
    const std::int64_t row = reduction.terms.axes[0].size;
    const bool rows = row > 0 && runs_along(all.summation, all.outputs, all.terms) &&
                      std::abs(all.terms.strides[0]) == 1;
    const std::int64_t size =
        rows ? std::clamp<std::int64_t>(terms_per_tile / row, 1, tile_size) : tile_size;
    const std::int64_t tiles = kit::ceil_div(all.outputs.count, size);
    // Each thread takes whole tiles if they divide evenly enough. Otherwise the tiles run one after
    // another, and all threads share the terms of each.
    const bool threaded = tiles < balanced_tiles_per_thread * num_threads() &&
                          tiles % num_threads() != 0 &&
                          all.terms.count >= std::min(tiles, max_counted_tiles) * min_shared_terms;
    const double bytes = static_cast<double>(all.outputs.count) *
                         static_cast<double>(all.terms.count + 1) * size_of(reduction.dtype) *
                         reduction.terms.operands;
    parallel_for(tiles, threaded ? 0 : bytes, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t tile = begin; tile < end; ++tile)
        Sums{all.summation, all.outputs.part(tile * size, size), all.terms, threaded}.run();
    });
  });
}

void reduce_cpu(const Reduction& reduction) {
  const auto& [nest, dtype, rounding, destination, force_exact] = reduction;
  const LoopNest output{.rank = 1,
                        .data = {nest.data[0], nest.data[nest.operands - 1],
                                 static_cast<std::byte*>(destination.out)}};
  const AxisReduction single{output, nest, dtype, rounding, force_exact};
  if (destination.partial == nullptr) return reduce_axes_cpu(single);
  const bool wanted = destination.wanted == nullptr || *destination.wanted != 0;
  Partial& partial = *destination.partial;
  partial = wanted ? Partial{.count = rounding.count} : Partial{.unknown = 1};
  const bool exact = destination.exact;  // before clang 16, a lambda cannot capture a binding
  if (wanted) with_sums(single, [&](const Sums& sums) { fill_partial(sums, exact, partial); });
}

}  // namespace gridstride::detail
