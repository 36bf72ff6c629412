#include "ops/resample/cuda/slices.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "core/sizes.hpp"
#include "ops/resample/cuda/tuning.hpp"

namespace gridstride::detail {
namespace {

/// Takes an axis out of the planes.
Slices::Axis take_axis(LoopNest& planes, int axis) {
  const Slices::Axis taken = identity_axis(planes.axes[axis]);
  planes.axes[axis].size = 1;
  planes.simplify();
  return taken;
}

/// The elements in one plane's slice, or the offset of its furthest one if that is greater.
double plane_extent(const Slices& slices) {
  double most = 0;
  for (const Side side : {lead, other}) {
    double count = 1;
    double reach = 0;
    for (const Slices::Axis* axis : {&slices.middle, &slices.row, &slices.channels}) {
      count *= static_cast<double>(axis->sizes[side]);
      reach += static_cast<double>(axis->sizes[side] - 1) *
               static_cast<double>(std::abs(axis->strides[side]));
    }
    most = std::max({most, count, reach});
  }
  return most;
}

/// Sweeps the outermost planes. If they are many, each step takes a run of them, so that slices are
/// large. Those that the steps leave over become a second part.
void sweep_planes(Slices slices, const kit::DeviceLimits& limits, std::vector<Slices>& parts) {
  const int outermost = slices.planes.rank - 1;
  const LoopNest::Axis axis = slices.planes.axes[outermost];
  const std::int64_t per_step = resident_threads(limits) * least_slice_items;
  const std::int64_t wanted = std::clamp<std::int64_t>(
      slices.count(lead) / per_step / push_batch * push_batch, push_batch, most_plane_steps);
  // Prefer a number of steps that leaves no plane over.
  std::int64_t steps = wanted;
  while (steps > wanted / 2 && axis.size % steps != 0) --steps;
  if (axis.size % steps != 0) steps = wanted;
  if (axis.size < 2 * wanted) {
    slices.sweep = take_axis(slices.planes, outermost);
    parts.push_back(slices);
    return;
  }

  const std::int64_t run = axis.size / steps;
  Slices rest = slices;
  slices.sweep = identity_axis({steps, {axis.strides[lead] * run, axis.strides[other] * run}});
  slices.planes.axes[outermost].size = run;
  parts.push_back(slices);
  if (axis.size == run * steps) return;
  rest.planes.axes[outermost].size -= run * steps;
  for (const Side side : {lead, other})
    rest.planes.data[side] += run * steps * axis.strides[side] * size_of(rest.dtype);
  rest.sweep = take_axis(rest.planes, outermost);
  parts.push_back(rest);
}

}  // namespace

bool Slices::has_packs(Side side, int width, int levels) const {
  // The inner axes that are dense form a run. It, and the stride of every other axis, must be whole
  // packs.
  std::int64_t run = 1;
  std::int64_t all_bits = 0;
  const auto add = [&](std::int64_t size, std::int64_t stride) {
    const bool continues = --levels >= 0 && (size == 1 || stride == run);
    if (continues) run *= size;
    if (!continues) levels = 0;
    if (!continues && size > 1) all_bits |= stride;
  };
  for (const Axis* axis : {&channels, &row, &middle}) add(axis->sizes[side], axis->strides[side]);
  for (int axis = 0; axis < planes.rank; ++axis)
    add(planes.axes[axis].size, planes.axes[axis].strides[side]);
  levels = 0;
  add(sweep.sizes[side], sweep.strides[side]);
  const auto first = reinterpret_cast<std::uintptr_t>(planes.data[side]) / size_of(dtype);
  return (all_bits | run) % width == 0 && first % width == 0;
}

std::vector<Slices> make_slices(const Resampling& problem, const kit::DeviceLimits& limits) {
  const bool is_push = problem.is_outermost_first();
  const auto by_side = [&](auto source, auto destination) {
    return is_push ? std::array{source, destination} : std::array{destination, source};
  };
  const int element_size = size_of(problem.source_type);
  Slices slices{.planes = {.operands = 2, .element_sizes = {element_size, element_size}},
                .dtype = problem.source_type};
  std::ranges::copy(by_side(static_cast<std::byte*>(const_cast<void*>(problem.source)),
                            static_cast<std::byte*>(problem.destination)),
                    slices.planes.data.begin());

  // 1. Sort the axes into the filtered ones and the planes.
  std::vector<Slices::Axis> filtered;
  for (int number = 0; number < problem.rank; ++number) {
    const Resampling::Axis& axis = problem.axes[number];
    Slices::Axis own{axis.matrix, number, by_side(axis.matrix.columns(), axis.matrix.rows()),
                     by_side(axis.source_stride, axis.destination_stride)};
    for (const Side side : {lead, other}) own.strides[side] *= own.sizes[side] > 1 ? 1 : 0;
    if (std::max(own.sizes[lead], own.sizes[other]) >= offset_limit && !axis.matrix.is_identity())
      return {};
    if (!axis.matrix.is_identity()) {
      filtered.push_back(own);
    } else {
      slices.planes.add_axis({own.sizes[lead], {own.strides[lead], own.strides[other]}});
    }
  }
  slices.planes.simplify();

  // 2. Find the channels. A row that is expanded, or has one element, says nothing about the
  // layout. The other side may.
  const Side model = filtered.back().strides[lead] != 0 ? lead : other;
  const int fastest = model == lead ? 0 : slices.planes.fastest_axis(other);
  const std::int64_t least_stride = std::abs(slices.planes.axes[fastest].strides[model]);
  if (least_stride != 0 && least_stride < std::abs(filtered.back().strides[model]))
    slices.channels = take_axis(slices.planes, fastest);

  // 3. Choose the swept axis. Slices are poor if their runs in memory are short. The pull kernel
  // unrolls two axes only for curves of two taps.
  std::int64_t run = slices.channels.sizes[lead];
  for (std::size_t k = 1; k < filtered.size(); ++k) run *= filtered[k].sizes[lead];
  const bool fits_in_slice =
      filtered.size() == 1 ||
      (filtered.size() == 2 && (is_push || radius_of(filtered[0].matrix.filter.kind) == 1));
  const bool sweeps_planes = fits_in_slice && run * element_size < least_run_bytes &&
                             (filtered.size() == 1 || filtered[0].sizes[lead] <= most_plane_rows);
  if (!sweeps_planes) {
    slices.sweep = filtered.front();
    filtered.erase(filtered.begin());
  }
  if (!filtered.empty()) slices.row = filtered.back();
  if (filtered.size() == 2) slices.middle = filtered.front();
  if (plane_extent(slices) >= offset_limit) return {};

  // 4. Cut the planes into parts.
  std::vector<Slices> parts;
  const LoopNest planes = slices.planes;
  for_each_part(planes, offset_limit, [&](const LoopNest& part) {
    slices.planes = part;
    if (sweeps_planes) return sweep_planes(slices, limits, parts);
    parts.push_back(slices);
  });
  return parts;
}

}  // namespace gridstride::detail
