// Any pass of a pooling, for tests that choose among them at run time.
#pragma once

#include "core/table.hpp"
#include "ops/pool/windows.hpp"

namespace gridstride::test {

/// `input` has the unpooled size, and `output` the pooled one, whichever of them the pass writes.
/// `winners` are int64 indices, or offsets of type `byte_dtype`.
inline void run_pass(detail::PoolPass pass, const ConstView& input, const Windows& windows,
                     const ConstView& output, const std::optional<ConstView>& winners = {}) {
  using detail::PoolPass;
  const auto writable = [](const ConstView& view) {
    return View(const_cast<void*>(view.data()), view.dtype(), view.shape(), view.strides(),
                view.device());
  };
  switch (pass) {
    case PoolPass::max:
      return max_pool(input, windows, writable(output),
                      winners ? std::optional(writable(*winners)) : std::nullopt);
    case PoolPass::max_backward:
      return max_pool_backward(output, winners.value(), windows, writable(input));
    case PoolPass::mean: return avg_pool(input, windows, writable(output));
    case PoolPass::mean_backward: return avg_pool_backward(output, windows, writable(input));
    default:
      invoke(detail::find_operator("max_pool_select"), {input, winners}, {writable(output)},
             {&windows}, {});
  }
}

}  // namespace gridstride::test
