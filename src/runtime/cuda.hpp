// What the runtime needs of CUDA. cuda.cu implements it; cuda_absent.cpp stands in without nvcc.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "gridstride/device.hpp"
#include "gridstride/kit/launch_plan.hpp"
#include "gridstride/runtime.hpp"

struct CUevent_st;

namespace gridstride::detail::cuda {

/// Guards calls to a family's kernels, with `if constexpr`: a CPU-only build does not define them.
inline constexpr bool built = GRIDSTRIDE_WITH_CUDA;

int device_count();
/// Why `device_count()` is 0.
std::string why_no_device();
GpuInfo describe(int device);

int current_device(std::string_view where);
/// Makes `device` current, and returns the device that was.
int exchange_device(int device, std::string_view where);
void restore_device(int device) noexcept;

void push_range(const char* name);
void pop_range();

/// For tests: a smaller GPU, which this thread's `limits()` describes in place of the real one.
inline thread_local std::optional<kit::DeviceLimits> pretended_limits;

// These work on the current device.
kit::DeviceLimits limits();
void* allocate(std::size_t bytes, std::string_view where);
void free(void* memory) noexcept;
/// Waits for the device first, and is finished when it returns.
void copy(void* destination, const void* source, std::size_t bytes, std::string_view where);
void synchronize_stream(CUstream_st* stream);
void synchronize_device();
bool is_capturing(CUstream_st* stream);
/// Zeroed host memory that every GPU can write at the same address. It is never freed.
void* allocate_mapped(std::size_t bytes);

/// An event that completes when the work now queued on `stream` has.
CUevent_st* record_event(CUstream_st* stream);
void make_stream_wait(CUstream_st* stream, CUevent_st* event);
void synchronize_event(CUevent_st* event);
void destroy_event(CUevent_st* event) noexcept;

/// The library's own stream-ordered pools.
Allocator& default_allocator();

}  // namespace gridstride::detail::cuda
