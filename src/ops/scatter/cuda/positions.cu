#include "ops/scatter/positions.hpp"

#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

/// Adds one indexed axis's contribution to each position, in a grid-stride loop. `PositionPass` has
/// the arithmetic, and reports bad indices.
__global__ void positions_kernel(const __grid_constant__ PositionPass pass, FaultReporter fault) {
  for (const std::int64_t item : kit::grid_stride(pass.map.count()))
    pass(item, [&](const BadData& data) { fault.report(data); });
}

}  // namespace

void run_positions_cuda(const Call& call, const PositionPass& pass) {
  kit::launch(call.name(), positions_kernel,
              kit::plan_grid_stride(pass.map.count(), cuda::limits()), call.stream().handle, pass,
              fault_reporter(call, bad_index));
}

}  // namespace gridstride::detail
