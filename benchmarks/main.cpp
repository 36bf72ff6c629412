// gridstride_bench [--cpu | --gpu] [--json=FILE] [filter...]
//
// The file gets the rows of the GPU or, if that is not timed, those of the CPU.
#include <cstdio>
#include <fstream>

#include "harness.hpp"
#include "runtime/cuda.hpp"

int main(int count, char** arguments) try {
  namespace gs = gridstride;
  bool cpu = true;
  bool gpu = gs::cuda_device_count() > 0;
  std::vector<std::string> filters;
  std::ofstream json;
  json.exceptions(std::ios::failbit);
  for (const std::string& argument : std::vector<std::string>(arguments + 1, arguments + count)) {
    if (argument == "--cpu" || argument == "--gpu") {
      cpu = argument == "--cpu";
      gpu = !cpu;
    } else if (argument.starts_with("--json=")) {
      json.open(argument.substr(argument.find('=') + 1));
    } else {
      filters.push_back(argument);
    }
  }
  bool failed = false;
  if (gpu) {
    gs::bench::Bench bench(gs::Device::cuda(), filters);
    if constexpr (gs::detail::cuda::built) gs::bench::bench_cuda(bench);
    if (json.is_open()) json << bench.json();
    failed |= bench.failed();
  }
  if (cpu) {
    gs::bench::Bench bench(gs::Device::cpu(), filters);
    gs::bench::bench_cpu(bench);
    if (json.is_open() && !gpu) json << bench.json();
    failed |= bench.failed();
  }
  return failed ? 1 : 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
