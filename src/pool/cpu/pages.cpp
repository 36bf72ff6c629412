// A large result is often memory that was never touched. Faulting it in by small pages then takes
// several times as long as the pooling, and more threads hardly help.
#include <sys/mman.h>

#include "pool/cpu/traversals.hpp"

namespace gridstride::detail::cpu {
namespace {

/// Every page that it advises is about to be written whole, so no more memory becomes resident.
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

}  // namespace

void prepare_pages(const Pooling& pooling) {
  const auto prepare = [&](const PoolTensor& tensor, Size size, std::int64_t element_bytes) {
    ask_for_huge_pages(tensor.data, dense_count(pooling, tensor, size) * element_bytes);
  };
  const PoolPass pass = pooling.pass;
  if (pass == PoolPass::max_backward || pass == PoolPass::mean_backward || pass == PoolPass::unpool)
    return prepare(pooling.input, &AxisRule::input, size_of(pooling.dtype));
  prepare(pooling.output, &AxisRule::output, size_of(pooling.dtype));
  if (pass == PoolPass::max && pooling.format != WinnerFormat::none)
    prepare(pooling.winners, &AxisRule::output, winner_bytes(pooling));
}

}  // namespace gridstride::detail::cpu
