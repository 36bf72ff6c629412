// The ways to compute an input's gradient that have files of their own: three for a grid, and one
// for boxes.
#pragma once

#include "ops/sample/cuda/plan.hpp"

namespace gridstride::detail::sample {

void gather_in_bands(const Call& call, const TransposedGridSampling& problem, const BandPlan& plan);
void gather_linear_points(const Call& call, const TransposedGridSampling& problem);
void gather_any_points(const Call& call, const TransposedGridSampling& problem);

void gather_in_tiles(const Call& call, const BinSampling& problem, const BoxTilePlan& plan);

}  // namespace gridstride::detail::sample
