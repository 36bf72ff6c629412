// What the runtime needs of CUDA. cuda.cu implements it; cuda_absent.cpp stands in without nvcc.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>

#include "gridstride/detail/call.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/runtime.hpp"

namespace gridstride::detail::cuda {

/// Guards calls to a family's kernels, with `if constexpr`: a CPU-only build does not define them.
inline constexpr bool built = GRIDSTRIDE_WITH_CUDA;

int device_count();
/// Why `device_count()` is 0.
std::string why_no_device();
GpuInfo describe(int device);

int current_device(std::string_view where);
void set_device(int device, std::string_view where);
/// The driver's context for this thread, or null.
void* current_context();
/// Goes back to what `current_device` and `current_context` gave. It makes no context.
void restore_device(int device, void* context) noexcept;
/// The CUDA version that the library was built with: 13000 for 13.0, and 0 for none.
int runtime_version();
/// `Info::cuda_architectures`. Unlike `info()`, these two do not initialise CUDA.
const char* architectures();

/// Waits for all work on `device`, or until `limit` has passed. It makes no context, and ignores
/// errors.
void wait_for_device(int device, std::chrono::seconds limit);

void push_range(const char* name);
void pop_range();

/// For tests: a smaller GPU, which this thread's `limits()` describes in place of the real one.
inline thread_local std::optional<kit::DeviceLimits> pretended_limits;

// These work on the current device.
kit::DeviceLimits limits();
/// How many float32 instructions it runs in the time of one in float64.
int float64_cost();
void* allocate(std::size_t bytes, std::string_view where);
void free(void* memory) noexcept;
/// Waits for the device first, and is finished when it returns.
void copy(void* destination, const void* source, std::size_t bytes, std::string_view where);
void synchronize_stream(CUstream_st* stream);
void synchronize_device();
bool is_capturing(CUstream_st* stream);
/// Queues the zeroing of device memory on the call's stream.
void clear(void* memory, std::size_t bytes, const Call& call);
/// The kit's `map_host_memory`.
void* map_to_device(void* memory, std::size_t bytes);

/// The library's own stream-ordered pools, or on a device without them `caching_allocator()`.
Allocator& default_allocator();
Allocator& caching_allocator();

}  // namespace gridstride::detail::cuda
