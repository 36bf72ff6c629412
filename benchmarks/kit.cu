// The kit's barrier, reduction, division and atomics, beside what CUDA offers.
#include <cooperative_groups.h>

#include <algorithm>

#include "gridstride/kit/atomic.cuh"
#include "gridstride/kit/divisor.hpp"
#include "gridstride/kit/grid_launcher.cuh"
#include "harness.hpp"

namespace gridstride::bench {
namespace {

constexpr int threads = 256;
constexpr int many_rounds = 1000;

enum class Collective { sync, all_sum, all_reduce, cuda_sync };

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ >= 900
constexpr int resident_blocks = 8;
#else
constexpr int resident_blocks = 4;
#endif

/// Leaves the sum of what each round gave: the number of threads for a reduction, and 1 for a sync.
template <Collective Kind, class T = float>
__global__ void __launch_bounds__(threads, resident_blocks)
    run_collective(kit::GridTicket ticket, int rounds, double* result) {
  __shared__ kit::ReduceStorage<T> storage;
  const auto plus = [](T a, T b) { return a + b; };
  kit::Grid grid(ticket);
  T total = 0;
  for (int round = 0; round < rounds; ++round) {
    T value = 1;
    if (Kind == Collective::all_sum && !grid.all_sum(value, storage)) return;
    if (Kind == Collective::sync && !grid.sync()) return;
    if (Kind == Collective::all_reduce && !grid.all_reduce(value, 0, plus, storage)) return;
    if (Kind == Collective::cuda_sync) cooperative_groups::this_grid().sync();
    total += value;
  }
  if (threadIdx.x == 0 && blockIdx.x == 0) *result = total;
}

/// The same for exact sums.
__global__ void __launch_bounds__(threads, 4)
    run_exact_sums(kit::GridTicket ticket, int rounds, double* result) {
  __shared__ kit::AtomicExactSum<float, 1> storage;
  kit::Grid grid(ticket);
  double total = 0;
  for (int round = 0; round < rounds; ++round) {
    kit::ExactSum<float, 1> sum;
    sum.add(1);
    if (!grid.all_sum(sum, storage)) return;
    total += sum.round();
  }
  if (threadIdx.x == 0 && blockIdx.x == 0) *result = total;
}

/// The cost of a launch with one barrier, beside that of cooperative groups.
void bench_launch(Bench& bench) {
  const std::string name = "a launch with one barrier";
  if (!bench.wants(name)) return;
  kit::GridLauncher launcher;
  Tensor result({}, DType::float64, bench.device());
  const auto ours = run_collective<Collective::sync>;
  const kit::LaunchPlan plan =
      kit::plan_cooperative(ours, kit::device_limits().multiprocessors, threads);
  const Work theirs = [&] {
    kit::launch("run_collective", run_collective<Collective::cuda_sync>, plan, nullptr,
                kit::GridTicket{}, 1, pointer<double>(result));
  };
  const std::size_t bytes = kit::GridLauncher::workspace_bytes();
  Tensor memory({static_cast<std::int64_t>(bytes / 4)}, DType::int32, bench.device());
  const Work afresh = [&] {
    kit::GridLauncher({pointer<int>(memory), bytes}, nullptr)
        .launch("run_collective", ours, plan, 1, pointer<double>(result));
  };
  bench.row(
      name, 0, [&] { launcher.launch("run_collective", ours, plan, 1, pointer<double>(result)); },
      [&] {
        launcher.finish();
        return result.item<double>() == 1;
      },
      {{"grid.sync", theirs}, {"a new launcher", afresh}});
}

void bench_meetings(Bench& bench) {
  kit::GridLauncher launcher;
  Tensor result({}, DType::float64, bench.device());
  for (const int per_multiprocessor : {1, 2, 8}) {
    const kit::LaunchPlan plan =
        kit::plan_cooperative(run_collective<Collective::all_reduce>,
                              per_multiprocessor * kit::device_limits().multiprocessors, threads);

    const auto work = [&](auto kernel) -> Work {
      return [&, kernel] {
        launcher.launch("run_collective", kernel, plan, many_rounds, pointer<double>(result));
      };
    };
    const auto row = [&](const std::string& what, const Work& ours, std::int64_t each,
                         const std::vector<Baseline>& baselines) {
      const std::string name = std::to_string(many_rounds) + " " + what + " of " +
                               std::to_string(plan.blocks) + " blocks";
      if (!bench.wants(name)) return;
      bench.row(
          name, 0, ours,
          [&] {
            launcher.finish();
            return result.item<double>() == static_cast<double>(many_rounds * each);
          },
          baselines);
    };
    const Baseline cuda_sync{"grid.sync", work(run_collective<Collective::cuda_sync>)};
    row("barriers", work(run_collective<Collective::sync>), 1, {cuda_sync});
    const std::vector<Baseline> barriers{{"barrier", work(run_collective<Collective::sync>)},
                                         cuda_sync};
    row("float32 sums", work(run_collective<Collective::all_sum>), plan.blocks * threads, barriers);
    row("float64 sums", work(run_collective<Collective::all_sum, double>), plan.blocks * threads,
        barriers);
    row("int32 sums", work(run_collective<Collective::all_sum, int>), plan.blocks * threads,
        barriers);
    row("general reductions", work(run_collective<Collective::all_reduce>), plan.blocks * threads,
        barriers);
    if (per_multiprocessor <= 4)
      row("exact sums", work(run_exact_sums), plan.blocks * threads, barriers);
  }
  launcher.finish();
}

enum class Division { any, small, built_in };

/// Divides pseudo-random values that stay in registers, and leaves a checksum of the results.
template <class T, Division Kind>
__global__ void divide(kit::Divisor<T> divisor, bool below_top_bit, std::int64_t* checksum) {
  using Unsigned = std::make_unsigned_t<T>;
  constexpr int chains = 8;
  Unsigned values[chains];
  const Unsigned mask = ~Unsigned{0} >> (below_top_bit ? 1 : 0);
  for (int i = 0; i < chains; ++i)
    values[i] = static_cast<Unsigned>(((blockIdx.x * threads + threadIdx.x) * chains + i) *
                                      0x9e3779b97f4a7c15U) &
                mask;
  const Unsigned salt = values[0];
  for (int round = 0; round < 256; ++round) {
#pragma unroll
    for (Unsigned& value : values) {
      const auto n = static_cast<T>(value);
      const kit::DivMod<T> parts = Kind == Division::any ? divisor.divmod(n)
                                   : Kind == Division::small
                                       ? divisor.divmod_small(n)
                                       : kit::DivMod<T>{static_cast<T>(n / divisor.value()),
                                                        static_cast<T>(n % divisor.value())};
      value =
          salt ^ parts.quotient ^ parts.remainder;  // one instruction, which keeps the values large
    }
  }
  Unsigned total = 0;
  for (const Unsigned value : values) total += value;
  checksum[blockIdx.x * threads + threadIdx.x] = static_cast<std::int64_t>(total);
}

template <class T>
void bench_division(Bench& bench, const std::string& type) {
  constexpr std::int64_t blocks = 8192;
  Tensor checksums({blocks * threads}, DType::int64, bench.device());
  for (const bool small : {false, true}) {
    const std::string name = "2^32 divmods, " + type + (small ? ", below the top bit" : "");
    if (!bench.wants(name)) continue;
    const auto work = [&](auto kernel) -> Work {
      return [&, kernel] {
        kit::launch("divide", kernel, {blocks, threads}, nullptr, kit::Divisor<T>(1000003), small,
                    pointer<std::int64_t>(checksums));
      };
    };
    const Work built_in = work(divide<T, Division::built_in>);
    built_in();
    const std::vector<std::int64_t> wanted = checksums.to_vector<std::int64_t>();
    fill(checksums, 0);
    bench.row(name, 0, work(small ? divide<T, Division::small> : divide<T, Division::any>),
              [&] { return checksums.to_vector<std::int64_t>() == wanted; },
              {{"built-in", built_in}});
  }
}

enum class Adding { block, warp, kit, plain };

template <Adding Kind>
__global__ void add_to_bins(const unsigned* picks, const float* values, int count, float* bins,
                            unsigned last_bin) {
  __shared__ kit::BlockAdder<float> adder;
  if (Kind == Adding::block) adder.clear();
  for (const int i : kit::grid_stride(count)) {
    float* const bin = bins + (picks[i] / 8 & last_bin);
    if (Kind == Adding::block) adder.add(bin, values[i]);
    if (Kind == Adding::warp) kit::warp_atomic_add(bin, values[i]);
    if (Kind == Adding::kit) kit::atomic_add(bin, values[i]);
    if (Kind == Adding::plain) atomicAdd(bin, values[i]);
  }
  if (Kind == Adding::block) adder.flush();
}

/// Adds 2^25 values to a power of two of addresses, in one way and in some others.
void bench_atomics(Bench& bench, const std::string& way, int addresses, auto ours,
                   std::initializer_list<std::pair<const char*, decltype(ours)>> others) {
  const std::string name = way + ", 2^25 float32 on " + std::to_string(addresses) + " addresses";
  if (!bench.wants(name)) return;
  constexpr int count = 1 << 25;
  const Tensor picks = bench.random({count}, DType::float32);  // their middle bits are even
  const Tensor values = bench.random({count}, DType::float32);
  Tensor bins({addresses}, DType::float32, bench.device());
  const auto work = [&](auto kernel) -> Work {
    return [&, kernel] {
      fill(bins, 0);
      kit::launch("add_to_bins", kernel,
                  kit::plan_grid_stride(count, kit::device_limits(), threads, 1), nullptr,
                  pointer<unsigned>(picks), pointer<float>(values), count, pointer<float>(bins),
                  addresses - 1);
    };
  };
  const auto is_right = [&] {
    const std::vector<float> keys = picks.to_vector<float>();
    const std::vector<float> terms = values.to_vector<float>();
    std::vector<double> sums(addresses);
    for (int i = 0; i < count; ++i)
      sums[kit::bit_cast<unsigned>(keys[i]) / 8 % addresses] += terms[i];
    return std::ranges::equal(bins.to_vector<float>(), sums,
                              [](double a, double b) { return std::abs(a - b) < 0.05; });
  };
  std::vector<Baseline> baselines;
  for (const auto& [other, kernel] : others) baselines.push_back({other, work(kernel)});
  bench.row(name, 8.0 * count, work(ours), is_right, baselines);
}

}  // namespace

void bench_kit(Bench& bench) {
  bench_launch(bench);
  bench_meetings(bench);
  bench_division<std::uint32_t>(bench, "uint32");
  bench_division<std::int32_t>(bench, "int32");
  bench_division<std::uint64_t>(bench, "uint64");
  bench_division<std::int64_t>(bench, "int64");
  bench_atomics(
      bench, "BlockAdder", 16, add_to_bins<Adding::block>,
      {{"atomicAdd", add_to_bins<Adding::plain>}, {"warp_atomic_add", add_to_bins<Adding::warp>}});
  for (const int addresses : {1 << 10, 1 << 16}) {
    bench_atomics(bench, "atomic_add", addresses, add_to_bins<Adding::kit>,
                  {{"atomicAdd", add_to_bins<Adding::plain>}});
  }
}

}  // namespace gridstride::bench
