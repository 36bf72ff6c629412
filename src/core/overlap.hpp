// Whether strided views share memory. The answers are exact, except that the search gives up and
// says yes on contrived strides: the general question is NP-hard.
#pragma once

#include "gridstride/view.hpp"

namespace gridstride::detail {

/// The views must have passed `check_view`, and be on one device.
bool may_overlap(const ConstView& a, const ConstView& b);

bool may_overlap_itself(const ConstView& view);

}  // namespace gridstride::detail
