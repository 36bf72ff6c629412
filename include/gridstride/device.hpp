// Devices, streams and scratch memory.
#pragma once

#include <cstddef>
#include <string>

struct CUstream_st;  // cudaStream_t points to it; declared here so that no CUDA header is needed

namespace gridstride {

/// The CPU, or one CUDA device. The default is the CPU.
class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) {
    Device device;
    device.cuda_ = true;
    device.index_ = index;
    return device;
  }

  constexpr bool is_cpu() const { return !cuda_; }
  constexpr bool is_cuda() const { return cuda_; }
  /// The CUDA device's ordinal; 0 for the CPU.
  constexpr int index() const { return index_; }

  constexpr bool operator==(const Device&) const = default;

 private:
  bool cuda_ = false;
  int index_ = 0;
};

/// The device's name, such as "cpu" or "cuda:0".
std::string to_string(Device device);

/// Implement this interface to give operators their GPU scratch memory from an allocator of your
/// own. Calls come from the thread that runs the operator, with `device` current, possibly while
/// `stream` is being captured.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// Returns 16-byte aligned memory that work queued on `stream` from now on may use, or throws.
  virtual void* allocate(std::size_t bytes, Device device, CUstream_st* stream) = 0;

  /// Takes memory back. Work already queued on `stream` may still be using it.
  virtual void deallocate(void* memory, Device device, CUstream_st* stream) noexcept = 0;
};

/// A CUDA stream, and the allocator for scratch memory on that stream. A `cudaStream_t` converts to
/// it. The default is the default stream with the library's own pool. Work on the CPU ignores both,
/// and is finished when the call returns.
struct Stream {
  constexpr Stream(CUstream_st* cuda_stream = nullptr, Allocator* scratch_allocator = nullptr)
      : handle(cuda_stream), allocator(scratch_allocator) {}

  CUstream_st* handle;
  Allocator* allocator;
};

}  // namespace gridstride
