// Huge pages for large, fresh host allocations. Faulting such memory in by small pages can take
// several times as long as the work on it, and more threads hardly help.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

namespace gridstride::detail {

/// Asks Linux for huge pages. Use it for memory that will be written densely from its start, so
/// that little extra memory becomes resident.
void ask_for_huge_pages(void* data, std::int64_t bytes);

/// Uninitialised host memory for the length of one call.
template <class T>
class HostScratch {
 public:
  explicit HostScratch(std::int64_t count)
      : memory_(count > 0 ? new T[count] : nullptr), count_(count) {
    ask_for_huge_pages(data(), count * std::int64_t{sizeof(T)});
  }

  T* data() const { return memory_.get(); }
  T& operator[](std::int64_t index) const { return memory_[index]; }
  std::span<T> span() const { return {data(), static_cast<std::size_t>(count_)}; }

 private:
  std::unique_ptr<T[]> memory_;
  std::int64_t count_;
};

}  // namespace gridstride::detail
