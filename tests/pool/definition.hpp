// The library's pointwise definitions, run on the host. Every back end must give their bits.
#pragma once

#include "pool/reference.hpp"

namespace gridstride::test {

Values defined_mean(const PoolCase& pooling, const Values& input);
Values defined_mean_gradient(const PoolCase& pooling, const Values& gradient);
Values defined_max_gradient(const PoolCase& pooling, const Values& gradient, Values indices);

/// The winners in `WinnerFormat::offsets`; 0 for a window with no tap.
Values defined_offsets(const PoolCase& pooling, const Maxima& maxima);

}  // namespace gridstride::test
