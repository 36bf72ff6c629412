// Sums along axes on the CPU.
#include "reduce/reduction.hpp"

namespace gridstride::detail {

void reduce_axes_cpu(const AxisReduction& reduction) {
  const LoopNest& outputs = reduction.outputs;
  const auto map = outputs.offset_map<std::uint64_t, 3>();
  for (std::int64_t output = 0; output < outputs.count(); ++output) {
    const auto at = map.locate(output);
    const auto address = [&](int k) {
      return outputs.data[k] + at.offsets[k] * outputs.element_sizes[k];
    };
    LoopNest terms = reduction.terms;
    for (int k = 0; k < terms.operands; ++k) terms.data[k] = address(k);
    reduce_cpu({terms, reduction.dtype, reduction.rounding, {address(AxisReduction::out)},
                reduction.overrides});
  }
}

}  // namespace gridstride::detail
