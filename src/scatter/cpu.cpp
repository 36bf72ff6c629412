// Scattered sums on the CPU.
#include <algorithm>
#include <vector>

#include "runtime/checks.hpp"
#include "scatter/scatter.hpp"

namespace gridstride::detail {

void scatter_cpu(const Call& call, const Scatter& scatter, FunctionRef<void()> copy_input) {
  const auto entries = scatter.entries.offset_map<std::uint64_t, 4>();
  const auto columns = scatter.columns.offset_map<std::uint64_t, 2>();
  const auto keys = scatter.keys.offset_map<std::uint64_t, 2>();
  std::vector<std::pair<std::int64_t, std::int64_t>> rows;  // a key, and an offset in the source
  for (std::int64_t entry = 0; entry < scatter.entries.count(); ++entry) {
    const auto place = entries.locate(entry);
    const auto& at = place.offsets;
    const std::int64_t index =
        scatter.index_dtype == DType::int32
            ? static_cast<const std::int32_t*>(scatter.index_data)[at[Scatter::index]]
            : static_cast<const std::int64_t*>(scatter.index_data)[at[Scatter::index]];
    if (index < 0 || index >= scatter.limit) fail<IndexError>(call.name(), bad_index_message);
    rows.emplace_back(at[Scatter::key] + index * scatter.key_step, at[Scatter::source]);
  }
  std::sort(rows.begin(), rows.end());
  copy_input();
  dispatch(scatter.dtype, [&]<class T>(T) {
    const auto alpha = checked_scalar<T>(call.name(), "alpha", scatter.alpha);
    for (auto first = rows.begin(), last = first; first != rows.end(); first = last) {
      while (last != rows.end() && last->first == first->first) ++last;
      for (std::int64_t column = 0; column < scatter.columns.count(); ++column) {
        const auto along = columns.locate(column);
        const T* const source =
            static_cast<const T*>(scatter.source_data) + along.offsets[Scatter::source];
        T* const out = static_cast<T*>(scatter.out_data) + along.offsets[Scatter::out] +
                       keys.locate(first->first).offsets[Scatter::out];
        const auto for_each_term = [&](auto add) {
          for (auto row = first; row != last; ++row) {
            for (std::int64_t i = 0; i < scatter.repeats; ++i)
              add(kit::widen(source[row->second + i * scatter.repeat_stride]));
          }
        };
        if constexpr (std::is_integral_v<T>) {
          using Bits = std::make_unsigned_t<T>;
          for_each_term([&](T x) { *out = static_cast<T>(Bits(*out) + Bits(alpha) * Bits(x)); });
        } else {
          FixedSumOf<kit::Wide<T>, 2> sum{};
          sum.add(term_of(*out));
          for_each_term([&](auto x) {
            sum.add(term_of(alpha, x));
            sum.carry();
          });
          const Rounding rounding{scatter.dtype};
          rounding.store(out, 0, sum.take_rounded(rounding));
        }
      }
    }
  });
}

}  // namespace gridstride::detail
