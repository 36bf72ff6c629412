// The kit's exact sums on the device: shared among threads, and reduced.
#include "gridstride/kit/exact_sum.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "gridstride/kit/grid_launcher.cuh"
#include "kit/sum_cases.hpp"
#include "support/device_array.hpp"

namespace gridstride::test {
namespace {

using KitExactSumOnGpu = OnGpu;

enum class Route { global, shared, warp, block, grid };

template <class Sum, class T>
__device__ void add_share(Sum& sum, const T* a, const T* b, int count, int factors) {
  for (const int i : kit::grid_stride(count)) {
    if constexpr (std::is_same_v<Sum, kit::ExactSum<T>> ||
                  std::is_same_v<Sum, kit::AtomicExactSum<T>>) {
      factors == 2 ? sum.add_product(a[i], b[i]) : sum.add(a[i]);
    } else {
      sum.add(a[i]);
    }
  }
}

/// Each route brings all terms to `total`. After a reduction it is the last thread that merges its
/// sum, and after the grid's that thread rounds it too.
template <class T, int Factors>
__global__ void sum_by(kit::GridTicket ticket, Route route, int factors, const T* a, const T* b,
                       int count, kit::AtomicExactSum<T, Factors>* total, T* rounded) {
  __shared__ kit::AtomicExactSum<T, Factors> shared;
  kit::Grid grid(ticket);
  const bool is_last = threadIdx.x == blockDim.x - 1;
  if (route == Route::global) return add_share(*total, a, b, count, factors);
  if (route == Route::shared) {
    if (is_last) shared.clear();
    __syncthreads();
    add_share(shared, a, b, count, factors);
    __syncthreads();
    if (is_last) total->merge(shared);
    return;
  }
  kit::ExactSum<T, Factors> own;
  add_share(own, a, b, count, factors);
  // Storage is used again at once, by a reduction that must not see the one before.
#pragma unroll 1
  for (int round = 0; round < 3; ++round) {
    kit::ExactSum<T, Factors> sum = own;
    if (route == Route::warp) kit::warp_all_sum(sum);
    if (route == Route::block) kit::block_all_sum(sum, shared);
    if (route == Route::grid && !grid.all_sum(sum, shared)) return;
    const bool speaks = route == Route::warp
                            ? threadIdx.x % kit::warp_size == 7
                            : is_last && (route == Route::block || blockIdx.x == 1);
    if (round < 2 || !speaks) continue;
    total->merge(sum);
    if (route == Route::grid) *rounded = sum.round();
  }
}

template <class T, int Factors>
void check(const SumCase& terms, int factors, int threads) {
  using Total = kit::AtomicExactSum<T, Factors>;
  constexpr DType dtype = dtype_of<T>;
  const std::array<Bits, 4> expected =
      exact_sums(terms.a, factors == 2 ? &terms.b : nullptr, dtype);
  DeviceArray<T> a(elements_of<T>(terms.a));
  DeviceArray<T> b(elements_of<T>(terms.b));
  DeviceArray<T> rounded(1);
  kit::GridLauncher launcher;
  for (const Route route : {Route::global, Route::shared, Route::warp, Route::block, Route::grid}) {
    DeviceArray<std::int64_t> words(sizeof(Total) / sizeof(std::int64_t));
    launcher.launch("sum_by", sum_by<T, Factors>, {2, threads}, route, factors, a.data(), b.data(),
                    static_cast<int>(terms.a.size()), reinterpret_cast<Total*>(words.data()),
                    rounded.data());
    launcher.finish();
    Total total;
    std::memcpy(static_cast<void*>(&total), words.read().data(), sizeof(Total));
    EXPECT_TRUE(rounds_to(total, expected))
        << to_string(dtype) << ", " << factors << " factors, route " << static_cast<int>(route);
  }
  EXPECT_TRUE(
      same_values({bits_of(rounded.read()[0])}, {expected[static_cast<int>(dtype)]}, dtype));
}

template <class T, int Factors>
void check_type() {
  Random random(Factors);
  for (const auto& [count, threads] : {std::pair{9, 32}, {scaled(30000), 96}}) {
    for (const SumCase& terms : sum_cases(dtype_of<T>, count, random)) {
      for (int factors = 1; factors <= Factors; ++factors)
        check<T, Factors>(terms, factors, threads);
    }
  }
}

TEST_F(KitExactSumOnGpu, EveryRouteGivesTheTrueSum) {
  check_type<__half, 1>();
  check_type<__nv_bfloat16, 2>();
  check_type<float, 1>();
  check_type<float, 2>();
  check_type<double, 1>();
  check_type<double, 2>();
}

TEST_F(KitExactSumOnGpu, AWordThatWrapsLosesNothing) {
  // Each product starts at the top of a limb, and so adds 47 bits to the next.
  constexpr int exponent = detail::FixedSumOf<float, 2>::lowest_exponent + 9 * 32 + 31;
  for (const double sign : {1, -1}) {
    const int count = scaled(1 << 19, 4);
    const SumCase terms{
        Values(count, encode(sign * std::ldexp(0xffffff, exponent), DType::float32)),
        Values(count, encode(0xffffff, DType::float32))};
    check<float, 2>(terms, 2, 256);
  }
}

}  // namespace
}  // namespace gridstride::test
