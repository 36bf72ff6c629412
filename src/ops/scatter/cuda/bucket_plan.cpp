#include "ops/scatter/cuda/bucket_plan.hpp"

#include <algorithm>
#include <cstdlib>

#include "ops/scatter/cuda/shared_bytes.hpp"

namespace gridstride::detail {
namespace {

/// A bucket has at most this many slots, and on average this many entries. More make fewer buckets,
/// to which a chunk writes longer runs; fewer let more blocks share a multiprocessor.
constexpr std::int64_t max_bucket_slots = 16384;
constexpr std::int64_t max_bucket_entries = 8192;

/// A small call gets more buckets, to fill the GPU, but not with fewer entries than this.
constexpr std::int64_t least_bucket_entries = 512;

/// With more buckets a chunk would spend more time on them than on its entries.
constexpr int max_bucket_bits = 13;

/// Longer runs of keys fill cache lines. But a bucket needs 2^3 rounds or more to get an even
/// share.
constexpr int max_run_bits = 5;
constexpr int least_round_bits = 3;

/// Two blocks of each kernel should share a multiprocessor.
constexpr int blocks_per_multiprocessor = 2;

/// A bound on the kernels' static shared memory.
constexpr int static_shared_bytes = 2048;

bool is_near(const LoopNest& nest, Scatter::Operand operand) {
  std::int64_t span = 0;
  for (const LoopNest::Axis& axis : nest.axes)
    span += (axis.size - 1) * std::abs(axis.strides[operand]);
  return nest.rank <= max_bucket_rank && span <= INT32_MAX;
}

}  // namespace

std::optional<BucketPlan> plan_buckets(const Scatter& scatter, int payload_bytes,
                                       const kit::DeviceLimits& device) {
  if (!is_near(scatter.entries, Scatter::source) || !is_near(scatter.entries, Scatter::index) ||
      !is_near(scatter.keys, Scatter::out))
    return std::nullopt;
  const std::int64_t entries = scatter.entries.count();
  const std::int64_t keys = scatter.keys.count();
  const int most_bytes = device.shared_bytes_per_block - static_shared_bytes - shared_step;
  const int usual_bytes = std::max(most_bytes / blocks_per_multiprocessor - shared_step,
                                   std::min(most_bytes, 44 << 10));
  const std::int64_t resident = std::int64_t{device.multiprocessors} * blocks_per_multiprocessor;

  // 1. Take the fewest buckets that fill the GPU and fit in shared memory, with room to spare for
  //    the fuller ones. A slot takes 4 bytes for its count, and 2 in the list of the used ones.
  BucketPlan plan{};
  const auto to_fill = std::clamp<std::int64_t>(entries / least_bucket_entries, 1, resident);
  for (int bits = kit::bit_width(std::min(to_fill, keys) / 2);; ++bits) {
    if (bits > max_bucket_bits) return std::nullopt;
    const std::int64_t own_keys = ((keys - 1) >> bits) + 1;
    const int run_bits =
        std::clamp(kit::bit_width(own_keys / 2) - least_round_bits, 0, max_run_bits);
    const std::int64_t slots = (((own_keys - 1) >> run_bits) + 1) << run_bits;
    if (slots > max_bucket_slots) continue;
    plan.map = {run_bits, bits};
    plan.slots = kit::ceil_div(static_cast<int>(slots), 4) * 4;
    const std::int64_t usual = entries >> bits;
    const std::int64_t wanted = usual + usual / 4 + least_bucket_entries;
    const int room = (usual_bytes - 6 * plan.slots) / payload_bytes;
    plan.capacity = static_cast<int>(std::min<std::int64_t>(wanted, room));
    if ((usual <= max_bucket_entries && wanted <= room) || slots == 1) break;
  }
  plan.grouping = {plan.count(), bucket_threads,
                   in_shared_steps(6 * plan.slots + plan.capacity * payload_bytes)};

  // 2. With many buckets, take the longest chunks that fit beside two words for each bucket.
  const auto dealing_bytes = [&](int threads) {
    return 8 * plan.count() + bucket_items * threads * (4 + payload_bytes);
  };
  int threads = plan.ordinary() > bucket_threads ? kit::max_block_threads : bucket_threads;
  while (dealing_bytes(threads) > most_bytes && threads > bucket_threads / 2) threads /= 2;
  if (dealing_bytes(threads) > most_bytes) return std::nullopt;
  plan.dealing = {kit::ceil_div<std::int64_t>(entries, bucket_items * threads), threads,
                  in_shared_steps(dealing_bytes(threads))};
  plan.histogram = {
      std::min(kit::ceil_div<std::int64_t>(entries, bucket_items * bucket_threads), resident),
      bucket_threads, in_shared_steps(4 * plan.count())};
  return plan;
}

}  // namespace gridstride::detail
