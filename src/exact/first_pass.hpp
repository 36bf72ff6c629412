// The arithmetic in which a GPU's fast pass bounds sums of 16- and 32-bit floats. It changes the
// time, and never a result.
#pragma once

#include <cstdint>
#include <optional>

#include "core/scoped_switch.hpp"

namespace gridstride::detail {

enum class FirstPass : std::uint8_t { float32, float64 };

/// While it lives, this thread's calls take that pass on any GPU.
using ForceFirstPass = ScopedSwitch<struct FirstPassTag, std::optional<FirstPass>>;

/// The pass for a GPU that runs `float64_cost` float32 instructions in the time of one in float64.
/// `setting` overrides it, unless it is null or empty. Throws `ValueError` if it names no pass.
FirstPass choose_first_pass(int float64_cost, const char* setting);

/// The pass for the current device, with the variable GRIDSTRIDE_FIRST_PASS as the setting.
FirstPass first_pass();

}  // namespace gridstride::detail
