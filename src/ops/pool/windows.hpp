// From the API's windows to a checked geometry.
#pragma once

#include <string>

#include "gridstride/pool.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

int spatial_rank(const Windows& windows);

/// As Python has it: "adaptive_avg_pool2d", or "max_pool3d_backward".
std::string operator_name(PoolPass pass, const Windows& windows);

/// The shape has `rank` spatial axes, none of them empty, after one or two others.
void check_pooled_axes(const char* where, const char* name, const Dims& shape, int rank);

Geometry make_geometry(const char* where, bool is_mean, const Dims& input_shape,
                       const Windows& windows);

/// Whether these windows' winners fit `WinnerFormat::offsets`.
bool allows_offsets(const Dims& input_shape, const Windows& windows);

/// `input_shape` with the geometry's output sizes on its last `rank` axes.
Dims output_shape(const Geometry& geometry, Dims input_shape, int rank);

}  // namespace gridstride::detail
