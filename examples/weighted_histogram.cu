// A histogram of float weights that has the same bits on every run, beside one that has not.
#include <cmath>
#include <gridstride/kit/exact_sum.cuh>
#include <random>
#include <set>

#include "support.cuh"

namespace {

constexpr int bin_count = 64;

using Bin = kit::AtomicExactSum<float, 1>;

__global__ void exact_histogram(const int* keys, const float* weights, int count, Bin* bins) {
  __shared__ Bin own[bin_count];
  for (const int bin : kit::block_stride(bin_count)) own[bin].clear();
  __syncthreads();
  for (const int i : kit::grid_stride(count)) own[keys[i]].add(weights[i]);
  __syncthreads();
  for (const int bin : kit::block_stride(bin_count)) bins[bin].merge(own[bin]);
}

__global__ void float_histogram(const int* keys, const float* weights, int count, float* bins) {
  __shared__ kit::BlockAdder<float, bin_count> adder;
  adder.clear();
  for (const int i : kit::grid_stride(count)) adder.add(&bins[keys[i]], weights[i]);
  adder.flush();
}

float value_of(float bin) { return bin; }
float value_of(const Bin& bin) { return bin.round(); }

}  // namespace

int main() {
  return run_on_gpu("A histogram of 2^24 weights in 64 bins", [] {
    constexpr int count = 1 << 24;
    std::mt19937 engine;
    std::normal_distribution<float> normal;
    std::vector<int> host_keys(count);
    std::vector<float> host_weights(count);
    std::vector<long double> sums(bin_count);
    for (int i = 0; i < count; ++i) {
      host_keys[i] = static_cast<int>(engine() % bin_count);
      sums[host_keys[i]] += host_weights[i] = normal(engine);
    }
    const std::vector<float> expected(sums.begin(), sums.end());
    const DeviceVector<int> keys(host_keys);
    const DeviceVector<float> weights(host_weights);

    // Returns the largest error of any run.
    const auto print_row = [&]<class T>(const char* name,
                                        void (*kernel)(const int*, const float*, int, T*)) {
      const DeviceVector<T> bins(bin_count);
      std::set<std::vector<float>> results;
      std::printf("%-16s", name);
      for (const int waves : {1, 4, 32}) {
        const auto run = [&] {
          const kit::LaunchPlan plan =
              kit::plan_grid_stride(count, kit::device_limits(), 256, waves);
          ok(cudaMemsetAsync(bins.data(), 0, bin_count * sizeof(T)));
          kit::launch(name, kernel, plan, nullptr, keys.data(), weights.data(), count, bins.data());
        };
        std::printf(" %9.1f", gpu_microseconds(20, run));
        for (int again = 0; again < 10; ++again) {
          run();
          std::vector<float> values;
          for (const T& bin : bins.read()) values.push_back(value_of(bin));
          results.insert(values);
        }
      }
      std::printf(" %20zu\n", results.size());
      float error = 0;
      for (const std::vector<float>& values : results) {
        for (int bin = 0; bin < bin_count; ++bin)
          error = std::max(error, std::abs(values[bin] - expected[bin]));
      }
      return error;
    };
    std::printf("%-16s %9s %9s %9s %20s\n", "us with waves =", "1", "4", "32",
                "results of 30 runs");
    return print_row("BlockAdder", float_histogram) < 0.1F &&
           print_row("AtomicExactSum", exact_histogram) == 0;
  });
}
