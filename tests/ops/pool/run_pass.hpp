// Any pass of a pooling, for tests that choose among them at run time.
#pragma once

#include "ops/pool/compact.hpp"

namespace gridstride::test {

/// `input` has the unpooled size, and `output` the pooled one, whichever of them the pass writes.
/// `winners` are int64 indices, or offsets of type `byte_dtype`.
inline void run_pass(detail::PoolPass pass, const ConstView& input, const Windows& windows,
                     const ConstView& output, const std::optional<ConstView>& winners = {}) {
  std::optional<detail::Winners> own;
  if (winners) {
    own = {*winners, winners->dtype() == detail::byte_dtype ? detail::WinnerFormat::offsets
                                                            : detail::WinnerFormat::indices};
  }
  detail::pool(pass, input, windows, output, own, {});
}

}  // namespace gridstride::test
