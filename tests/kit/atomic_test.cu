// Atomic additions, in each type, scope and form.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "gridstride/kit/atomic.cuh"
#include "gridstride/kit/launch.cuh"
#include "support/array.hpp"
#include "support/device_array.hpp"

namespace gridstride::test {
namespace {

using AtomicsOnGpu = OnGpu;

enum class Form { block, device, system, warp, adder };

/// Term i is 1 or, for every third, -1. It goes to `sums[places[i]]`.
template <class T>
__global__ void add_terms(Form form, const int* places, int count, T* sums) {
  __shared__ kit::BlockAdder<T, 16> adder;
  adder.clear();
  for (const int half : {0, 1}) {
    for (const int i : kit::grid_stride(count)) {
      if (i % 2 != half) continue;
      T* const address = sums + places[i];
      const kit::Wide<T> term = i % 3 == 0 ? -1 : 1;
      if (form == Form::block) kit::atomic_add<cuda::thread_scope_block>(address, term);
      if (form == Form::device) kit::atomic_add(address, term);
      if (form == Form::system) kit::atomic_add<cuda::thread_scope_system>(address, term);
      if (form == Form::warp) kit::warp_atomic_add(address, term);
      if (form == Form::adder) adder.add(address, term);
    }
    adder.flush();
  }
}

template <class T>
void check_form(Form form, int bins, Random& random) {
  constexpr DType dtype = dtype_of<T>;
  // Every third element is a sum. Those between hold what adding a zero would change.
  const Bits sign = Bits{1} << (8 * sizeof(T) - 1);
  const Bits signalling = is_float(dtype) ? encode(HUGE_VAL, dtype) + 1 : 7;
  Values values(3 * bins);
  std::vector<double> sums(bins, 5);
  for (int i = 0; i < 3 * bins; ++i)
    values[i] = i % 3 == 1 ? encode(5, dtype) : i % 3 == 0 ? sign : signalling;
  std::vector<int> places(200 * bins);  // so that bfloat16 holds every partial sum
  for (int i = 0; i < std::ssize(places); ++i) {
    const auto bin = static_cast<int>(random.integer(0, bins - 1));
    places[i] = 3 * bin + 1;
    sums[bin] += i % 3 == 0 ? -1 : 1;
  }
  Array array(dense({3 * bins}, 1), dtype, Device::cuda(), values);
  DeviceArray<int> on_gpu(places);
  kit::launch("add_terms", add_terms<T>, {form == Form::block ? 1 : 5, 100}, nullptr, form,
              on_gpu.data(), static_cast<int>(places.size()), static_cast<T*>(array.view().data()));
  for (int bin = 0; bin < bins; ++bin) values[3 * bin + 1] = encode(sums[bin], dtype);
  EXPECT_EQ(array.read(), values) << to_string(dtype) << ", form " << static_cast<int>(form) << ", "
                                  << bins << " bins";
}

TEST_F(AtomicsOnGpu, EveryTermLandsAndNoNeighbourChanges) {
  Random random(1);
  for (const DType dtype : all_types) {
    for (const Form form : {Form::block, Form::device, Form::system, Form::warp, Form::adder}) {
      for (const int bins : {1, 13, 101}) {
        if (few_cases() && bins != 13) continue;
        dispatch(dtype, [&]<class T>(T) { check_form<T>(form, bins, random); });
      }
    }
  }
}

TEST_F(AtomicsOnGpu, CudasOwn16BitTypesWorkToo) {
  Random random(2);
  for (const Form form : {Form::device, Form::warp, Form::adder}) {
    check_form<__half>(form, 13, random);
    check_form<__nv_bfloat16>(form, 13, random);
  }
}

__global__ void draw_tickets(int* tickets) {
  __shared__ Float16 counters[2];
  if (threadIdx.x < 2) counters[threadIdx.x] = {};
  __syncthreads();
  const Float16 old = kit::atomic_add<cuda::thread_scope_block>(&counters[threadIdx.x % 2], 1);
  tickets[2 * static_cast<int>(kit::widen(old)) + threadIdx.x % 2] += 1;
}

TEST_F(AtomicsOnGpu, BothHalvesOfASharedWordReturnEachOldValueOnce) {
  DeviceArray<int> tickets(256);
  kit::launch("draw_tickets", draw_tickets, {1, 256}, nullptr, tickets.data());
  EXPECT_EQ(tickets.read(), std::vector<int>(256, 1));
}

}  // namespace
}  // namespace gridstride::test
