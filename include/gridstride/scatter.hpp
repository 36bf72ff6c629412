// Scattered sums, with PyTorch's shapes. Each element of `out` that gets a term becomes that of
// `input` plus all its terms, exactly, rounded once; integers wrap. Any other gets the bits of
// `input`. In-place calls work: `out` may be the same tensor as `input`.
//
// `index` is int32 or int64, and each of its values lies in [0, size of `axis`). A negative axis
// counts from the back, and a tensor of no axes counts as a vector of one element.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/scalar.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// out[..., index[i], ...] += alpha * source[..., i, ...], with exact products.
void index_add(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
               const Scalar& alpha, const View& out, Stream stream = {});

/// out[..., index[..., i, ...], ...] += src[..., i, ...], over the shape of `index`, which is
/// nowhere larger than `src`, nor off `axis` than `input`.
void scatter_add(const ConstView& input, int axis, const ConstView& index, const ConstView& src,
                 const View& out, Stream stream = {});

}  // namespace gridstride
