// Scattered sums.
//
// Shapes follow PyTorch, and `out` has the shape of `input`. Each element of `out` is the element
// of `input` plus all the terms that are sent to it, added exactly and rounded once; integers wrap.
// An element that gets no term keeps the bits of `input`. In-place calls work: `out` may be the
// same tensor as `input`.
//
// `index` is int32 or int64, and each of its values must be at least 0 and less than the size of
// `axis`. A negative axis counts from the back, and a tensor of no axes counts as a vector of one
// element.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/scalar.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Computes `out[..., index[i], ...] += alpha * source[..., i, ...]`, with exact products. `index`
/// is a vector, and `source` has the shape of `input`, with the length of `index` along `axis`.
void index_add(const ConstView& input, int axis, const ConstView& index, const ConstView& source,
               const Scalar& alpha, const View& out, Stream stream = {});

/// Computes `out[..., index[..., i, ...], ...] += src[..., i, ...]` for each element of `index`.
/// `index` is no larger than `src` along any axis, and no larger than `input` except along `axis`.
void scatter_add(const ConstView& input, int axis, const ConstView& index, const ConstView& src,
                 const View& out, Stream stream = {});

}  // namespace gridstride
