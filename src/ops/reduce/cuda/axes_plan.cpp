#include "ops/reduce/cuda/axes_plan.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace gridstride::detail {
namespace {

/// The fewest packs in a sum for it to be read in packs of terms. Shorter sums would leave a thread
/// too few loads in flight.
constexpr std::int64_t min_sum_packs = 4;

/// The fewest packs in a misaligned row for it to be read in packs. Shorter rows do not repay the
/// separate loads of the elements at their ends.
constexpr std::int64_t min_ragged_row_packs = 120;

// More threads on one sum keep more loads in flight, but their partial sums must be combined. These
// are the loop iterations that each thread must have to repay that: within a warp, across the warps
// of a block, and across blocks.
constexpr std::int64_t min_iterations_in_warp = 2;
constexpr std::int64_t min_iterations_in_block = 8;
constexpr std::int64_t min_iterations_to_split = 8;

// A row gets a thread for every so many loads, even if it is short. More threads on a row make one
// load of a warp touch fewer cache lines; fewer have less to combine.
constexpr int row_packs_per_thread = 4;
constexpr int row_elements_per_thread = 8;
/// This many threads read one whole cache line in packs, so more would gain nothing.
constexpr int pack_threads_per_line = 8;

/// These two round `count` down and up to a power of two, from 1 to the size of a block.
int threads_at_most(std::int64_t count) {
  return static_cast<int>(
      std::bit_floor<unsigned>(std::clamp<std::int64_t>(count, 1, axes_threads)));
}

int threads_at_least(std::int64_t count) {
  return static_cast<int>(
      std::bit_ceil<unsigned>(std::clamp<std::int64_t>(count, 1, axes_threads)));
}

/// Whether every factor can be read in aligned packs along the innermost axis of `along`.
bool allows_packs(const LoopNest& along, const LoopNest& across, int factors) {
  const int size = along.element_sizes[0];
  for (int k = 0; k < factors; ++k) {
    if (!has_packed_rows(along.data[k], size, k, along, {&across})) return false;
  }
  return true;
}

/// Whether misaligned rows can be read as aligned packs and a few single elements at each end. The
/// rows must be long, and both factors must have the same misalignment in every row.
bool allows_ragged_packs(const AxisReduction& reduction) {
  const LoopNest& terms = reduction.terms;
  const int last = terms.operands - 1;
  std::int64_t differences = terms.data[last] - terms.data[0];
  for (const LoopNest* nest : {&terms, &reduction.outputs}) {
    for (const LoopNest::Axis& axis : nest->axes)
      differences |= (axis.strides[last] - axis.strides[0]) * terms.element_sizes[0];
  }
  const LoopNest::Axis& row = terms.axes[0];
  return row.strides[0] == 1 && row.strides[last] == 1 && differences % kit::pack_bytes == 0 &&
         row.size * terms.element_sizes[0] >= min_ragged_row_packs * kit::pack_bytes;
}

/// Whether neighbours in memory are terms of one output, rather than terms of neighbouring outputs.
bool has_rows(const AxisReduction& reduction) {
  const auto step = [](const LoopNest& nest) {
    const std::int64_t stride = nest.axes[0].strides[0];
    return stride != 0 ? stride : INT64_MAX;
  };
  return step(reduction.terms) < step(reduction.outputs);
}

/// How many threads of a block share the terms of one output. The sizes in `terms` count loads, not
/// elements.
int count_term_threads(const AxisReduction& reduction, const LoopNest& terms, ThreadShape shape,
                       std::int64_t resident_blocks) {
  const std::int64_t groups = kit::ceil_div<std::int64_t>(reduction.outputs.count(), shape.outputs);
  int threads = threads_at_most(terms.count() / (min_iterations_in_warp * shape.items));
  if (has_rows(reduction)) {
    // Combining across warps needs longer rows to pay off, unless the GPU would otherwise be idle.
    if (threads > kit::warp_size && groups * kit::warp_size >= resident_blocks * axes_threads)
      threads = std::max(threads_at_most(terms.count() / (min_iterations_in_block * shape.items)),
                         kit::warp_size);
    // Put enough threads on a row that one load of a warp touches few cache lines.
    const bool packed = shape.terms_per_load > 1;
    const int near = threads_at_least(kit::ceil_div<std::int64_t>(
        terms.axes[0].size, packed ? row_packs_per_thread : row_elements_per_thread));
    threads = std::max(threads, std::min(near, packed ? pack_threads_per_line : kit::warp_size));
  } else {
    // Keep up to a warp of threads across the outputs, so that their loads coalesce.
    const int across = threads_at_least(
        kit::ceil_div<std::int64_t>(reduction.outputs.axes[0].size, shape.outputs));
    threads = std::min(threads, axes_threads / std::min(across, kit::warp_size));
  }
  return std::max(threads, axes_threads / threads_at_least(groups));
}

}  // namespace

Packing choose_packing(const AxisReduction& reduction) {
  const LoopNest& terms = reduction.terms;
  const bool long_enough =
      terms.count() * terms.element_sizes[0] >= min_sum_packs * kit::pack_bytes;
  if (long_enough && allows_packs(terms, reduction.outputs, terms.operands)) return Packing::terms;
  if (allows_ragged_packs(reduction)) return Packing::terms;
  return allows_packs(reduction.outputs, terms, terms.operands) ? Packing::outputs : Packing::none;
}

AxesPlan plan_axes(const AxisReduction& reduction, Packing packing, std::int64_t resident_blocks) {
  const LoopNest& terms = reduction.terms;
  const ThreadShape shape = thread_shape(packing, terms.element_sizes[0], terms.operands);
  const bool is_ragged =
      packing == Packing::terms && !allows_packs(terms, reduction.outputs, terms.operands);
  LoopNest loads = terms;
  loads.axes[0].size /= shape.terms_per_load;
  int run_axis = 0;
  for (int axis = 1; axis < loads.rank && !is_ragged; ++axis) {
    if (loads.axes[axis].size > loads.axes[run_axis].size) run_axis = axis;
  }
  const bool run_is_inner = run_axis == 0;
  LoopNest rest = terms;
  const LoopNest::Axis run = std::exchange(rest.axes[run_axis], {});
  rest.simplify();
  AxesPlan plan{.shape = shape,
                .outputs = NestMap<3>(reduction.outputs),
                .packs_results = has_packed_rows(reduction.outputs.data[AxisReduction::out],
                                                 terms.element_sizes[0], AxisReduction::out,
                                                 reduction.outputs, {}),
                .run_is_inner = run_is_inner,
                .is_ragged = is_ragged,
                .run = run.size,
                .run_strides = {run.strides[0], run.strides[1]},
                .rest = NestMap<2>(rest)};

  const std::int64_t run_loads = loads.axes[run_axis].size;
  const std::int64_t rest_loads = loads.count() / run_loads;
  // A ragged row needs a thread for each single element at its ends.
  const int term_threads = std::max(count_term_threads(reduction, loads, shape, resident_blocks),
                                    is_ragged ? 2 * shape.terms_per_load : 1);
  const std::int64_t loads_per_thread = loads.count() / term_threads;
  const int full_run_threads = std::max(threads_at_most(run_loads / shape.items), kit::warp_size);
  plan.rest_threads.count =
      std::min(threads_at_least(rest_loads),
               run_is_inner ? std::max(term_threads / full_run_threads, 1) : term_threads);
  plan.run_threads.count = term_threads / plan.rest_threads.count;
  plan.output_threads.count = axes_threads / term_threads;
  // The lowest bits of a thread's index go to what is nearest in memory.
  std::array order{&plan.run_threads, &plan.rest_threads, &plan.output_threads};
  if (!run_is_inner) std::swap(order[0], order[1]);
  if (!has_rows(reduction)) std::rotate(order.begin(), order.begin() + 2, order.end());
  int shift = 0;
  for (ThreadField* const field : order) {
    field->shift = shift;
    shift += std::countr_zero<unsigned>(field->count);
  }

  plan.tiles = kit::ceil_div<std::int64_t>(plan.outputs.count(), plan.tile_outputs());
  const auto at_most = [](std::int64_t a, std::int64_t b) {
    return static_cast<int>(std::max<std::int64_t>(std::min(a, b), 1));
  };
  // A split costs grid barriers, so it must save each thread several iterations.
  const int splits = loads_per_thread < min_iterations_to_split * shape.items
                         ? 1
                         : at_most(resident_blocks / plan.tiles, loads_per_thread / shape.items);
  // Split the run first or the rest first, whichever leaves a thread fewer iterations.
  const auto run_iterations =
      kit::ceil_div(run_loads, std::int64_t{plan.run_threads.count} * shape.items);
  const auto rest_iterations = kit::ceil_div<std::int64_t>(rest_loads, plan.rest_threads.count);
  const auto iterations = [&](int of_run, int of_rest) {
    return kit::ceil_div<std::int64_t>(run_iterations, of_run) *
           kit::ceil_div<std::int64_t>(rest_iterations, of_rest);
  };
  plan.run_splits = at_most(splits, run_iterations);
  plan.rest_splits = at_most(splits / plan.run_splits, rest_iterations);
  const int of_rest = at_most(splits, rest_iterations);
  const int of_run = at_most(splits / of_rest, run_iterations);
  if (iterations(of_run, of_rest) < iterations(plan.run_splits, plan.rest_splits)) {
    plan.run_splits = of_run;
    plan.rest_splits = of_rest;
  }
  return plan;
}

}  // namespace gridstride::detail
