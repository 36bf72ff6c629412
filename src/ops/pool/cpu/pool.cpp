// Chooses how a pooling runs on the CPU.
#include <limits>

#include "ops/pool/backends.hpp"
#include "ops/pool/cpu/traversals.hpp"
#include "runtime/pages.hpp"

namespace gridstride::detail {
namespace cpu {
namespace {

/// A large result often lies in memory that was never touched, and huge pages save most of its
/// faults.
void prepare_pages(const Pooling& pooling) {
  const auto prepare = [&](const PoolDestination& tensor, AxisSize size,
                           std::int64_t element_bytes) {
    ask_for_huge_pages(tensor.data, dense_count(pooling, tensor, size) * element_bytes);
  };
  prepare(pooling.destination, pooling.destination_size(), size_of(pooling.dtype));
  if (pooling.new_winners.data != nullptr)
    prepare(pooling.new_winners, &AxisRule::output, winner_bytes(pooling.format));
}

void check_samples(const Call& call, const Pooling& pooling) {
  if (pooling.samples.data == nullptr) return;
  const std::int64_t planes = pooling.batches * pooling.channels;
  parallel_for(planes, 32.0 * static_cast<double>(planes),
               [&](std::int64_t begin, std::int64_t end) {
                 for (std::int64_t plane = begin; plane < end; ++plane) {
                   const std::int64_t batch = pooling.batches == 1 ? 0 : plane / pooling.channels;
                   const std::int64_t channel = plane - batch * pooling.channels;
                   for (int axis = 0; axis < 3; ++axis) {
                     const double sample = read_sample(pooling.samples, batch, channel, axis);
                     if (!Samples::is_valid(sample))
                       raise_fault(call.name(), bad_sample, {kit::bit_cast<std::int64_t>(sample)});
                   }
                 }
               });
}

bool has_empty_window(const AxisRule& rule) {
  // Only a window whose taps step over the whole input has none in it.
  for (std::int64_t output = 0; rule.dilation > rule.input && output < rule.output; ++output) {
    if (rule.hull(output).count == 0) return true;
  }
  return false;
}

/// Whether every window of a max has a tap, and 32-bit lanes can number them.
bool suits_vectors(const Pooling& pooling) {
  double codes = 0;
  for (const AxisRule& rule : pooling.geometry.axes) {
    if (has_empty_window(rule) || (pooling.is_fractional() && !rule.is_small())) return false;
    codes = codes * static_cast<double>(rule.input) +
            static_cast<double>(std::min(rule.span, rule.input) - 1);
  }
  constexpr double room_for_columns = 1 << 20;
  return codes + room_for_columns < std::numeric_limits<std::int32_t>::max();
}

bool run_with_vectors(const Call& call, const Pooling& pooling, const Workers& workers) {
  const AnyKernels kernels = kernels_for(pooling.dtype);
  const auto by_rows = [&] {
    return regroup_small_planes(call, pooling, kernels, workers) ||
           sweep_rows(pooling, kernels, workers);
  };
  switch (pooling.pass) {
    case PoolPass::max:
      if (!suits_vectors(pooling)) return false;
      [[fallthrough]];
    case PoolPass::mean:
      if (!by_rows()) reduce_large_windows(pooling, kernels, workers);
      return true;
    case PoolPass::mean_backward: return by_rows();
    case PoolPass::max_backward:
      return suits_vectors(pooling) && scatter_gradients(call, pooling, kernels, workers);
    default: return false;
  }
}

}  // namespace

void run_pooling(const Call& call, const Pooling& pooling, const Workers& workers) {
  if (!run_with_vectors(call, pooling, workers)) run_pointwise(call, pooling, workers);
}

}  // namespace cpu

void pool_cpu(const Call& call, const Pooling& pooling) {
  if (pooling.pass == PoolPass::max) cpu::check_samples(call, pooling);
  cpu::prepare_pages(pooling);
  cpu::run_pooling(call, pooling, cpu::Workers(pooling));
}

}  // namespace gridstride::detail
