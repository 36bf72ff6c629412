// The documented order of pooling's additions, written out naively. Every back end must give these
// bits. Only the places of the windows come from the library; axis_rule_test.cpp checks those.
#pragma once

#include "ops/pool/reference.hpp"

namespace gridstride::test {

Values defined_mean(const PoolCase& pooling, const Values& input);
Values defined_mean_gradient(const PoolCase& pooling, const Values& gradient);
Values defined_max_gradient(const PoolCase& pooling, const Values& gradient, const Maxima& maxima);

/// The winners in `WinnerFormat::offsets`; 0 for a window with no tap.
Values defined_offsets(const PoolCase& pooling, const Maxima& maxima);

}  // namespace gridstride::test
