// Elementwise operators.
//
// The tensors of a call share a type and a device, and the inputs broadcast to the shape of `out`
// as in NumPy. In-place calls work: `out` may be the same tensor as an input, but must not
// otherwise overlap one. The 16-bit types are computed in float32, and integers wrap on overflow.
#pragma once

#include "gridstride/device.hpp"
#include "gridstride/scalar.hpp"
#include "gridstride/view.hpp"

namespace gridstride {

/// Sets every element of `out` to `value`.
void fill(const View& out, const Scalar& value, Stream stream = {});

/// Copies `x` to `out`, bit for bit. Their strides may differ.
void copy(const ConstView& x, const View& out, Stream stream = {});

/// Computes `out = a + b`. One of the operands may be a scalar.
void add(const Operand& a, const Operand& b, const View& out, Stream stream = {});

/// Computes `out = a - b`. One of the operands may be a scalar.
void subtract(const Operand& a, const Operand& b, const View& out, Stream stream = {});

/// Computes `out = a * b`. One of the operands may be a scalar.
void multiply(const Operand& a, const Operand& b, const View& out, Stream stream = {});

/// Computes `out = alpha * x + y` as one fused multiply-add, for the float types.
void axpy(const Scalar& alpha, const ConstView& x, const ConstView& y, const View& out,
          Stream stream = {});

}  // namespace gridstride
