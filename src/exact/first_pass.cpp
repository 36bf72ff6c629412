#include "exact/first_pass.hpp"

#include <cstdlib>
#include <string>
#include <string_view>

#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {
namespace {

constexpr const char* setting_name = "GRIDSTRIDE_FIRST_PASS";

/// A term takes three float64 instructions, or twelve in float32. So up to this cost float64 is no
/// slower. It is 2 on an H100, and 32 or 64 on GeForce cards.
constexpr int highest_float64_cost = 4;

}  // namespace

FirstPass choose_first_pass(int float64_cost, const char* setting) {
  const std::string_view name = setting != nullptr ? setting : "";
  if (name == "float32") return FirstPass::float32;
  if (name == "float64") return FirstPass::float64;
  if (!name.empty())
    fail<ValueError>(setting_name, "expected float32 or float64, got '", name, "'");
  return float64_cost > highest_float64_cost ? FirstPass::float32 : FirstPass::float64;
}

FirstPass first_pass() {
  // A copy, since the environment's own string may be freed.
  static const std::string setting = [] {
    const char* const value = std::getenv(setting_name);
    return std::string(value != nullptr ? value : "");
  }();
  if (const std::optional<FirstPass> forced = ForceFirstPass::current()) return *forced;
  return choose_first_pass(cuda::float64_cost(), setting.c_str());
}

}  // namespace gridstride::detail
