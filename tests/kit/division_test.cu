// Division on the device.
#include "gridstride/kit/launch.cuh"
#include "gridstride/kit/range.hpp"
#include "kit/division.hpp"
#include "support/device_array.hpp"

namespace gridstride::test {
namespace {

using DivisionOnGpu = OnGpu;

template <class T>
__global__ void divide_pairs(const std::make_signed_t<T>* pairs, int count, int* right) {
  for (const int i : kit::grid_stride(count)) {
    right[i] = divides_right<T>(kit::Divisor<T>(pairs[2 * i]), pairs[2 * i + 1]);
  }
}

template <class T>
void check_pairs() {
  std::vector<std::make_signed_t<T>> values;
  for (const auto& [divisor, dividend] : hard_divisions<T>()) {
    values.push_back(divisor);
    values.push_back(dividend);
  }
  const int count = static_cast<int>(values.size() / 2);
  DeviceArray pairs(values);
  DeviceArray<int> right(count);
  kit::launch("divide_pairs", divide_pairs<T>, {100}, nullptr, pairs.data(), count, right.data());
  EXPECT_EQ(right.read(), std::vector<int>(count, 1));
}

TEST_F(DivisionOnGpu, DivisorsMadeOnTheDeviceAreExact) {
  check_pairs<std::uint32_t>();
  check_pairs<std::int32_t>();
  check_pairs<std::uint64_t>();
  check_pairs<std::int64_t>();
}

template <class T>
__global__ void divide_all(kit::Divisor<T> divisor, std::int64_t* right) {
  unsigned long long count = 0;
  for (const std::int64_t n : kit::grid_stride(std::int64_t{1} << 32))
    count += divides_right(divisor, static_cast<T>(n));
  atomicAdd(reinterpret_cast<unsigned long long*>(right), count);
}

template <class T>
void check_all_dividends() {
  for (const std::uint32_t value :
       {1U, 2U, 3U, 7U, 14U, 41U, 641U, 1000U, 65537U, 6700417U, 0x3fffffffU, 0x40000001U,
        0x7fffffffU, 0x80000000U, 0x80000001U, 0U - 641, 0U - 7, 0U - 2, 0U - 1}) {
    DeviceArray<std::int64_t> right(1);
    kit::launch("divide_all", divide_all<T>,
                kit::plan_grid_stride(1LL << 32, kit::device_limits(), 256, 1), nullptr,
                kit::Divisor<T>(static_cast<T>(value)), right.data());
    EXPECT_EQ(right.read()[0], std::int64_t{1} << 32) << static_cast<T>(value);
  }
}

TEST_F(DivisionOnGpu, EveryDividendOf32Bits) {
  check_all_dividends<std::uint32_t>();
  check_all_dividends<std::int32_t>();
}

}  // namespace
}  // namespace gridstride::test
