// Reading elements at given indices, with PyTorch's shapes. Values are copied bit for bit.
//
// `index` is int32 or int64, and each of its values lies in [0, size of `axis`). Any other is bad
// data: the CPU throws before it writes, and a GPU records it and writes zeros in its place. A
// negative axis counts from the back, and a tensor of no axes counts as a vector of one element.
//
// The gradients are `index_add` and `scatter_add` into zeros.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// out[..., i, ...] = input[..., index[i], ...]
void index_select(const ConstView& input, int axis, const ConstView& index, const View& out,
                  Stream stream = {});

/// out[..., i, ...] = input[..., index[..., i, ...], ...]. `out` has the shape of `index`, which is
/// no larger than `input`, except perhaps along `axis`.
void gather(const ConstView& input, int axis, const ConstView& index, const View& out,
            Stream stream = {});

}  // namespace gridstride
