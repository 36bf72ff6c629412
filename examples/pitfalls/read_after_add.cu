// Every thread adds 1 to a counter, and then reads it. How many see the full count?
#include <gridstride/kit/grid_launcher.cuh>
#include <string>

#include "../support.cuh"

namespace {

constexpr int threads = 1024;
constexpr int runs = 20;

enum class Between { nothing, block_fence, fence, block_barrier, grid_barrier };

struct Counts {
  int added;
  int saw_all;
};

__device__ void read_and_tally(Counts* counts, std::int64_t blocks) {
  const int saw_all = __syncthreads_count(counts->added == blocks * threads);
  if (threadIdx.x == 0) atomicAdd(&counts->saw_all, saw_all);
}

/// A data race, except with a block barrier in a grid of one block.
__global__ void add_and_read(Between between, Counts* counts) {
  atomicAdd(&counts->added, 1);
  if (between == Between::block_fence) __threadfence_block();
  if (between == Between::fence) __threadfence();
  if (between == Between::block_barrier) __syncthreads();
  read_and_tally(counts, gridDim.x);
}

__global__ void add_then_read(kit::GridTicket ticket, std::int64_t blocks, Counts* counts) {
  kit::Grid grid(ticket);
  const auto add = [&](std::int64_t) { atomicAdd(&counts->added, 1); };
  const auto read = [&](std::int64_t) { read_and_tally(counts, blocks); };
  if (!grid.run_phases(blocks, add, read)) return;
}

int count_readers(Between between, std::int64_t blocks) {
  const DeviceVector<Counts> counts(1);
  if (between == Between::grid_barrier) {
    kit::GridLauncher launcher;
    launcher.launch("add_then_read", add_then_read,
                    kit::plan_cooperative(add_then_read, blocks, threads), blocks, counts.data());
    launcher.finish();
  } else {
    kit::launch("add_and_read", add_and_read, {blocks, threads}, nullptr, between, counts.data());
  }
  return counts.read()[0].saw_all;
}

/// Returns false if a barrier has broken its promise.
bool print_row(const char* name, Between between) {
  bool all_right = true;
  std::printf("%-20s", name);
  for (const std::int64_t blocks : {1, 28, 100000}) {
    std::vector<int> readers(runs);
    for (int& count : readers) count = count_readers(between, blocks);
    std::sort(readers.begin(), readers.end());
    std::string range = std::to_string(readers.front());
    if (readers.back() != readers.front()) range += " to " + std::to_string(readers.back());
    std::printf(" %20s", range.c_str());
    if (between == Between::grid_barrier || (between == Between::block_barrier && blocks == 1)) {
      all_right &= readers.front() == blocks * threads;
    }
  }
  std::puts("");
  return all_right;
}

}  // namespace

int main() {
  return run_on_gpu("Threads that read the full count after their atomicAdd", [] {
    std::printf("over %d runs         %20s %20s %20s\n", runs, "of 1 x 1024", "of 28 x 1024",
                "of 100000 x 1024");
    return print_row("nothing", Between::nothing) &&
           print_row("__threadfence_block", Between::block_fence) &&
           print_row("__threadfence", Between::fence) &&
           print_row("__syncthreads", Between::block_barrier) &&
           print_row("kit::Grid", Between::grid_barrier);
  });
}
