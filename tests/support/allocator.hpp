// Scratch memory that is counted, rationed and full of poison.
#pragma once

#include <algorithm>
#include <limits>
#include <map>

#include "runtime/cuda.hpp"
#include "support/backend.hpp"

namespace gridstride::test {

class CountingAllocator final : public Allocator {
 public:
  ~CountingAllocator() override { EXPECT_TRUE(sizes_.empty()) << "scratch was not given back"; }

  void* allocate(std::size_t bytes, Device device, CUstream_st* stream) override {
    if (requests++ >= granted) throw MemoryError("the test's allocator refuses");
    void* const memory = detail::cuda::default_allocator().allocate(bytes, device, stream);
    // initcheck sees more where nothing is written.
    if (!few_cases()) {
      const auto words = static_cast<std::int64_t>(bytes / 4);
      fill(View(static_cast<std::int32_t*>(memory), {words}, device), 0x5a5a5a5a, stream);
    }
    live_bytes_ += sizes_[memory] = bytes;
    peak_bytes = std::max(peak_bytes, live_bytes_);
    return memory;
  }

  void deallocate(void* memory, Device device, CUstream_st* stream) noexcept override {
    live_bytes_ -= sizes_[memory];
    sizes_.erase(memory);
    detail::cuda::default_allocator().deallocate(memory, device, stream);
  }

  /// Requests after so many fail.
  int granted = std::numeric_limits<int>::max();
  int requests = 0;
  std::size_t peak_bytes = 0;

 private:
  std::map<void*, std::size_t> sizes_;
  std::size_t live_bytes_ = 0;
};

}  // namespace gridstride::test
