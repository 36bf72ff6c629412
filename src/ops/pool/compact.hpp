// Max pooling for autograd, which may save one byte a window in place of an index.
#pragma once

#include "gridstride/pool.hpp"
#include "ops/pool/problem.hpp"

namespace gridstride::detail {

/// With `WinnerFormat::offsets` the view's elements are bytes, whatever its `dtype` says.
struct Winners {
  ConstView view;
  WinnerFormat format;
};

/// Whether these windows' winners fit `WinnerFormat::offsets`.
bool allows_offsets(const Dims& input_shape, const Windows& windows);

/// `pooled_shape`, with errors that name the operator of `pass`.
Dims pooled_shape(PoolPass pass, const Dims& input_shape, const Windows& windows);

/// Checks and runs any pass but the two of unpooling. `input` and `output` are as in `Pooling`, and
/// the one that the pass writes must be writable, like the winners of `PoolPass::max`.
void pool(PoolPass pass, const ConstView& input, const Windows& windows, const ConstView& output,
          const std::optional<Winners>& winners, Stream stream);

}  // namespace gridstride::detail
