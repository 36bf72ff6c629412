// A hook with which tests and benchmarks make sums take their exact pass.
#pragma once

#include "core/scoped_switch.hpp"

namespace gridstride::detail {

/// While it lives, this thread's calls ignore what their fast pass decides, so the exact pass
/// computes every result. The bits are the same either way.
using ForceExactPass = ScopedSwitch<struct ExactPassTag>;

}  // namespace gridstride::detail
