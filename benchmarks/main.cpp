// gridstride_bench [--cpu | --gpu] [filter...]
#include <cstdio>

#include "harness.hpp"
#include "runtime/cuda.hpp"

int main(int count, char** arguments) try {
  namespace gs = gridstride;
  bool cpu = true;
  bool gpu = gs::cuda_device_count() > 0;
  std::vector<std::string> filters;
  for (const std::string& argument : std::vector<std::string>(arguments + 1, arguments + count)) {
    if (argument == "--cpu" || argument == "--gpu") {
      cpu = argument == "--cpu";
      gpu = !cpu;
    } else {
      filters.push_back(argument);
    }
  }
  bool failed = false;
  if (gpu) {
    gs::bench::Bench bench(gs::Device::cuda(), filters);
    if constexpr (gs::detail::cuda::built) gs::bench::bench_cuda(bench);
    failed |= bench.failed();
  }
  if (cpu) {
    gs::bench::Bench bench(gs::Device::cpu(), filters);
    gs::bench::bench_cpu(bench);
    failed |= bench.failed();
  }
  return failed ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
