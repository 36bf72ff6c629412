// GPU memory for the length of one call.
#pragma once

#include <cstddef>

#include "gridstride/detail/call.hpp"
#include "gridstride/kit/error.hpp"
#include "runtime/cuda.hpp"

namespace gridstride::detail {

/// Uninitialised, and valid for the work that is queued on the call's stream while it lives.
class Scratch {
 public:
  /// No bytes cost nothing, and give a null pointer.
  Scratch(const Call& call, std::size_t bytes) : call_(call) {
    if (bytes == 0) return;
    memory_ = allocator().allocate(bytes, call.device(), call.stream().handle);
    if (memory_ == nullptr) {
      fail<MemoryError>(call.name(), "the allocator gave no memory for ", bytes, " scratch bytes");
    }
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
