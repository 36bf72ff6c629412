// The CUDA runtime of a CPU-only build: there are no devices, so a Call refuses every GPU.
#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail::cuda {
namespace {

[[noreturn]] void absent() { fail<DeviceError>("gridstride", why_no_device()); }

}  // namespace

int device_count() { return 0; }
std::string why_no_device() { return "this build is CPU-only; build again with nvcc on the PATH"; }
GpuInfo describe(int) { absent(); }
int current_device(std::string_view) { absent(); }
void set_device(int, std::string_view) { absent(); }
void* current_context() { absent(); }
void restore_device(int, void*) noexcept {}
int runtime_version() { return 0; }
void wait_for_device(int, std::chrono::seconds) {}
void push_range(const char*) {}
void pop_range() {}
kit::DeviceLimits limits() { absent(); }
int float64_cost() { absent(); }
void* allocate(std::size_t, std::string_view) { absent(); }
void free(void*) noexcept {}
void copy(void*, const void*, std::size_t, std::string_view) { absent(); }
void synchronize_stream(CUstream_st*) { absent(); }
void synchronize_device() { absent(); }
bool is_capturing(CUstream_st*) { absent(); }
void clear(void*, std::size_t, const Call&) { absent(); }
void* map_to_device(void*, std::size_t) { absent(); }
Allocator& default_allocator() { absent(); }
Allocator& caching_allocator() { absent(); }

}  // namespace gridstride::detail::cuda
