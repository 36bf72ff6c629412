// What the operators of resizing.cpp and padding.cpp share.
#pragma once

#include <vector>

#include "core/table.hpp"
#include "ops/resample/problem.hpp"
#include "runtime/cuda.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {

using Filters = std::vector<AxisFilter>;

/// As `make_resampling`, and runs it. `make_filters` is called in the default float environment.
template <class MakeFilters>
void run_resampling(const Call& call, const ConstView& source, MakeFilters make_filters,
                    bool transposed, std::uint64_t fill, const View& destination) {
  in_default_float_environment([&] {
    const Resampling problem =
        make_resampling(source, make_filters(), transposed, fill, destination);
    if (call.device().is_cpu()) return resample_cpu(call, problem);
    if constexpr (cuda::built) resample_cuda(call, problem);
  });
}

}  // namespace gridstride::detail
