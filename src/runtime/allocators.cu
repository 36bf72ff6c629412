// The library's own sources of GPU scratch memory. None is ever destroyed, since CUDA may go first
// at exit.
#include <cstdint>
#include <cub/util_allocator.cuh>
#include <map>
#include <mutex>

#include "gridstride/kit/detail/host_memory.cuh"
#include "gridstride/kit/launch.cuh"
#include "runtime/cuda.hpp"

namespace gridstride::detail::cuda {
namespace {

using kit::check_cuda;

/// One memory pool for each device. During a capture, CUDA records the calls as graph nodes, so the
/// graph owns the memory.
class PoolAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Device device, cudaStream_t stream) override {
    const RelaxedCapture relaxed;
    void* memory = nullptr;
    check_cuda(cudaMallocFromPoolAsync(&memory, bytes, pool(device.index()), stream), "scratch");
    return memory;
  }

  void deallocate(void* memory, Device, cudaStream_t stream) noexcept override {
    const RelaxedCapture relaxed;
    cudaFreeAsync(memory, stream);
  }

 private:
  cudaMemPool_t pool(int device) {
    const std::scoped_lock lock(mutex_);
    cudaMemPool_t& pool = pools_[device];
    if (pool != nullptr) return pool;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    check_cuda(cudaMemPoolCreate(&pool, &properties), "scratch");
    // Keep this much between calls: asking the driver again costs far more than a kernel.
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "scratch");
    std::uint64_t kept_bytes = total_bytes / 64;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
               "scratch");
    // Never make one stream wait for another in order to reuse its memory.
    int off = 0;
    check_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &off),
               "scratch");
    return pool;
  }

  std::mutex mutex_;
  std::map<int, cudaMemPool_t> pools_;
};

/// For devices without memory pools, such as some virtual GPUs. It reuses `cudaMalloc`'s blocks.
/// A graph cannot own such a block, so one that is taken during a capture is never freed.
class CachingAllocator final : public Allocator {
 public:
  void* allocate(std::size_t bytes, Device, cudaStream_t stream) override {
    const RelaxedCapture relaxed;
    if (is_capturing(stream)) return cuda::allocate(bytes, "scratch");
    void* memory = nullptr;
    check_cuda(cache().DeviceAllocate(&memory, bytes, stream), "scratch");
    return memory;
  }

  void deallocate(void* memory, Device, cudaStream_t stream) noexcept override {
    const RelaxedCapture relaxed;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &status);
    if (status == cudaStreamCaptureStatusNone) cache().DeviceFree(memory);
  }

 private:
  /// One cache for each thread. CUB identifies streams by their handles, and `cudaStreamPerThread`
  /// is one handle for many streams.
  static cub::CachingDeviceAllocator& cache() {
    // Blocks are powers of two. Keeping more of them saves a `cudaFree`, which waits for the GPU.
    constexpr unsigned min_bits = 12;
    constexpr unsigned max_bits = 28;
    constexpr std::size_t kept_bytes = std::size_t{2} << max_bits;
    thread_local cub::CachingDeviceAllocator blocks(2, min_bits, max_bits, kept_bytes);
    return blocks;
  }
};

}  // namespace

Allocator& caching_allocator() {
  static auto* const allocator = new CachingAllocator;
  return *allocator;
}

Allocator& default_allocator() {
  static auto* const pools = new PoolAllocator;
  int has_pools = 0;
  check_cuda(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported,
                                    current_device("scratch")),
             "scratch");
  return has_pools != 0 ? *pools : caching_allocator();
}

}  // namespace gridstride::detail::cuda
