#include "runtime/pages.hpp"

#include <sys/mman.h>

#include <cstddef>

namespace gridstride::detail {

void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::int64_t huge_page = 2 << 20;
  if (bytes < 2 * huge_page) return;
  const auto gap = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(data) % huge_page);
  std::byte* const first = static_cast<std::byte*>(data) + gap;
  unsigned char is_resident = 0;
  // Memory that is in use already would gain nothing, and is left as its owner set it up.
  if (mincore(first, 1, &is_resident) != 0 || (is_resident & 1) != 0) return;
  madvise(first, (bytes - gap) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

}  // namespace gridstride::detail
