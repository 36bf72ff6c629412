// GPU memory for the length of one call.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gridstride/detail/call.hpp"
#include "gridstride/detail/function_ref.hpp"
#include "gridstride/kit/config.hpp"
#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {

/// Lays several arrays out in one piece of memory, each on a cache line of its own.
class ScratchLayout {
 public:
  /// With no memory it only measures.
  explicit ScratchLayout(void* memory = nullptr) : memory_(static_cast<std::byte*>(memory)) {}

  template <class T>
  void place(T*& array, std::int64_t count) {
    constexpr std::size_t line = 256;
    array = memory_ != nullptr ? reinterpret_cast<T*>(memory_ + bytes_) : nullptr;
    bytes_ += kit::ceil_div(static_cast<std::size_t>(count) * sizeof(T), line) * line;
  }

  std::size_t bytes() const { return bytes_; }

 private:
  std::byte* memory_;
  std::size_t bytes_ = 0;
};

/// Uninitialised, and valid for the work that is queued on the call's stream while it lives.
class Scratch {
 public:
  /// A request for zero bytes allocates nothing, and gives a null pointer.
  Scratch(const Call& call, std::size_t bytes) : call_(call) {
    if (bytes == 0) return;
    memory_ = allocator().allocate(bytes, call.device(), call.stream().handle);
    if (memory_ == nullptr) {
      fail<MemoryError>(call.name(), "the allocator gave no memory for ", bytes, " scratch bytes");
    }
  }

  /// For the arrays that `lay_out` places. It is called twice: to measure, and to set the pointers.
  Scratch(const Call& call, FunctionRef<void(ScratchLayout&)> lay_out)
      : Scratch(call, measure(lay_out)) {
    ScratchLayout layout(memory_);
    lay_out(layout);
  }

  static std::size_t measure(FunctionRef<void(ScratchLayout&)> lay_out) {
    ScratchLayout layout;
    lay_out(layout);
    return layout.bytes();
  }

  ~Scratch() {
    if (memory_ != nullptr) allocator().deallocate(memory_, call_.device(), call_.stream().handle);
  }

  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  template <class T>
  T* as() const {
    return static_cast<T*>(memory_);
  }

 private:
  Allocator& allocator() const {
    Allocator* const chosen = call_.stream().allocator;
    return chosen != nullptr ? *chosen : cuda::default_allocator();
  }

  const Call& call_;
  void* memory_ = nullptr;
};

}  // namespace gridstride::detail
