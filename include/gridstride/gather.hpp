// Reading elements at given indices.
//
// Shapes follow PyTorch, and values are copied bit for bit. `index` is int32 or int64, and each of
// its values must be at least 0 and less than the size of `axis`. For any other value, the CPU
// throws before it writes; a GPU writes zeros in its place, and the error is thrown later. A
// negative axis counts from the back, and a tensor of no axes counts as a vector of one element.
//
// The gradients are `index_add` and `scatter_add` into zeros.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Computes `out[..., i, ...] = input[..., index[i], ...]`. `index` is a vector, and `out` has the
/// shape of `input`, with the length of `index` along `axis`.
void index_select(const ConstView& input, int axis, const ConstView& index, const View& out,
                  Stream stream = {});

/// Computes `out[..., i, ...] = input[..., index[..., i, ...], ...]`. `out` has the shape of
/// `index`, which is no larger than `input`, except perhaps along `axis`.
void gather(const ConstView& input, int axis, const ConstView& index, const View& out,
            Stream stream = {});

}  // namespace gridstride
