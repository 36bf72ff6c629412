// The GPU's ways to scatter, which must all give the same bits.
#pragma once

#include <array>

#include "ops/scatter/cuda/plan.hpp"
#include "support/code_paths.hpp"

namespace gridstride::test {

inline constexpr std::array all_scatter_strategies{
    detail::ScatterStrategy::ranges,  detail::ScatterStrategy::hashed,
    detail::ScatterStrategy::atomics, detail::ScatterStrategy::counting,
    detail::ScatterStrategy::buckets, detail::ScatterStrategy::sort};

/// Calls `check()` once on the CPU. On a GPU it does so with each strategy forced.
template <class Check>
void with_every_strategy(Device device, Check check) {
  if (device.is_cpu()) return check();
  for (const detail::ScatterStrategy strategy : all_scatter_strategies) {
    SCOPED_TRACE("strategy " + std::to_string(static_cast<int>(strategy)));
    const detail::ForceScatterStrategy forced(strategy);
    check();
  }
}

template <class Check>
void on_every_scatter_path(Device device, Check check) {
  with_every_strategy(device, [&] { on_every_code_path(device, check); });
}

}  // namespace gridstride::test
