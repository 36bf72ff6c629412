// Loops in which a block waits for the others. The first two are broken, and can hang a GPU, so
// this file has no host code: it is compiled to be read, by machine_code.py and by a test.
#include <cstdio>
#include <gridstride/kit/grid.cuh>

namespace kit = gridstride::kit;

template <class Body>
__device__ void wait_by_hand(unsigned* arrivals, Body body) {
  __syncthreads();
  if (threadIdx.x == 0) {
    atomicAdd(arrivals, 1);
    while (*arrivals < gridDim.x) body();
  }
  __syncthreads();
}

extern "C" __global__ void empty_loop(unsigned* arrivals, int* passed) {
  wait_by_hand(arrivals, [] {});
  *passed = 1;
}

extern "C" __global__ void printing_loop(unsigned* arrivals, int* passed) {
  wait_by_hand(arrivals, [] { printf("waiting\n"); });
  *passed = 1;
}

extern "C" __global__ void grid_sync(kit::GridTicket ticket, int* passed) {
  kit::Grid grid(ticket);
  if (grid.sync()) *passed = 1;
}

extern "C" __global__ void grid_all_sum(kit::GridTicket ticket, int* passed) {
  __shared__ kit::ReduceStorage<int> storage;
  kit::Grid grid(ticket);
  int threads = 1;
  if (grid.all_sum(threads, storage)) *passed = threads;
}
