#include <algorithm>

#include "ops/index/problem.hpp"
#include "runtime/threads.hpp"

namespace gridstride::detail {
namespace {

/// About the memory traffic for one input and its outputs, from which the thread count follows.
constexpr double bytes_per_input = 24;

template <class Splitter>
void run(const Call& call, const Split& split, const Splitter& shared) {
  using Output = typename Splitter::Output;
  const LoopNest::Axis& row = split.nest.axes[0];
  const auto map = split.nest.offset_map<std::uint32_t, 2>();
  const std::int64_t count = split.nest.count();
  parallel_for(count, bytes_per_input * static_cast<double>(count),
               [&](std::int64_t begin, std::int64_t end) {
                 // Local copies, so that the compiler knows that the stores below cannot change
                 // them.
                 const Splitter splitter = shared;
                 const auto outputs = std::to_array(split.outputs);
                 const std::int64_t output_step = row.strides[0];
                 const std::int64_t input_step = row.strides[1];
                 const auto report = [&](const BadData& data) {
                   raise_fault(call.name(), bad_flat_index, data);
                 };
                 while (begin < end) {
                   const auto at = map.locate(static_cast<std::uint32_t>(begin));
                   const std::int64_t run = std::min(end - begin, row.size - at.coordinates[0]);
                   const auto* const input =
                       static_cast<const typename Splitter::Input*>(split.input) + at.offsets[1];
                   for (std::int64_t i = 0; i < run; ++i) {
                     const auto store = [&](int k, Output value) {
                       if (outputs[k] != nullptr)
                         static_cast<Output*>(outputs[k])[at.offsets[0] + i * output_step] = value;
                     };
                     splitter(input[i * input_step], store, report);
                   }
                   begin += run;
                 }
               });
}

}  // namespace

void split_cpu(const Call& call, const Split& split, const AnySplitter& splitter) {
  std::visit([&](const auto& chosen) { run(call, split, chosen); }, splitter);
}

}  // namespace gridstride::detail
