// Many threads add to few addresses.
#include <gridstride/kit/atomic.cuh>

#include "support.cuh"

__global__ void histogram(const std::uint8_t* bytes, std::int64_t count, std::int64_t* bins) {
  __shared__ kit::BlockAdder<std::int64_t, 256> adder;
  adder.clear();
  for (const std::int64_t i : kit::grid_stride(count)) adder.add(&bins[bytes[i]], 1);
  adder.flush();
}

int main() {
  return run_on_gpu("A histogram", [] {
    const std::int64_t count = 1'000'003;
    std::vector<std::uint8_t> values(count);
    std::vector<std::int64_t> expected(256);
    for (std::int64_t i = 0; i < count; ++i) {
      values[i] = i * i % 251;
      ++expected[values[i]];
    }
    const DeviceVector<std::uint8_t> bytes(values);
    const DeviceVector<std::int64_t> bins(expected.size());
    // One wave of blocks, since each pays for a flush.
    kit::launch("histogram", histogram, kit::plan_grid_stride(count, kit::device_limits(), 256, 1),
                nullptr, bytes.data(), count, bins.data());
    return bins.read() == expected;
  });
}
