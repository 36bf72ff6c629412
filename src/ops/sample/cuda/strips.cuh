// The first kernel of a grid's gradient, for one channel whose lists are short or empty. Finding a
// pixel's list would then take most of its time.
//
// A thread takes a *strip* of neighbouring pixels. It opens one list for all of
// them, and adds each of its points to the pixels that it reaches. Heavy rows are still pixels.
#pragma once

#include "ops/sample/cuda/gather.cuh"
#include "ops/sample/cuda/points.cuh"

namespace gridstride::detail::sample {

/// The points whose loads are in flight together. More hide more latency, and take more registers.
inline constexpr int strip_batch = 2;

template <class T, class Sum, int Rank>
__global__ void __launch_bounds__(gather_threads, sizeof(T) == 8 ? 5 : 8) strip_kernel(
    const __grid_constant__ GatherArguments<Grouped<LinearPoints<T, Rank>>, T, int> args,
    const kit::Divisor<std::uint32_t> line_strips, const int strips) {
  using Matrix = LinearPoints<T, Rank>;
  const Matrix& matrix = args.terms.matrix;
  const Operands<T, int>& operands = args.operands;

  // 1. Find the strip, and its list.
  const auto strip = static_cast<int>(blockIdx.x * gather_threads + threadIdx.x);
  if (strip >= strips) return;
  const auto [line, number] = line_strips.divmod_small(strip);
  const auto width = static_cast<int>(matrix.axes[0].size);
  const int left = static_cast<int>(number) * strip_pixels;
  const int pixels = kit::min(width - left, strip_pixels);
  const int row = static_cast<int>(line) * width + left;
  const typename Matrix::Destination first = matrix.destination(row);
  FixedRuns<int, Matrix::fixed_runs> runs;
  const int size = runs.open(Matrix::fixed_runs, [&](int r) {
    return args.terms.positions(matrix.run(first, r, pixels));
  });

  // 2. Leave the pixels of a long list to the next kernel.
  if (size > args.heavy_terms) {
#pragma unroll 1
    for (int i = 0; i < pixels; ++i) {
      if (!args.heavy.divide(row + i, args.terms.open(row + i).size)) args.heavy.mark(row + i);
    }
    return;
  }

  // 3. Bound the sums.
  Sum sums[strip_pixels] = {};
#pragma unroll 1
  for (int entry = 0; entry < size; entry += strip_batch) {
    typename Matrix::Record records[strip_batch];
#pragma unroll
    for (int k = 0; k < strip_batch; ++k)
      records[k] = args.terms.record_at(runs.position(kit::min(entry + k, size - 1), nullptr));
    kit::Pack<T, 1> values[strip_batch];
#pragma unroll
    for (int k = 0; k < strip_batch; ++k)
      values[k] = kit::Pack<T, 1>::load(operands.source + records[k].source);
#pragma unroll
    for (int k = 0; k < strip_batch; ++k) {
      typename Matrix::Destination pixel = first;
#pragma unroll
      for (int i = 0; i < strip_pixels; ++i, ++pixel.coordinates[0]) {
        const auto [term, is_term] = matrix.term(records[k], pixel);
        if (is_term && entry + k < size) sums[i].add(term.weight, values[k].wide(0));
      }
    }
  }

  // 4. Store, and leave an undecided pixel to the next kernel too.
  T* const out = operands.destination + first.offset;
  unsigned undecided = 0;
#pragma unroll
  for (int i = 0; i < strip_pixels; ++i) {
    if (i == pixels) break;
    const Verdict verdict = sums[i].verdict({dtype_of<T>, Statistic::sum, size});
    out[i * matrix.pixel_step] = from_bits<T>(verdict.bits);
    if (!verdict.decided || operands.force_exact) undecided |= 1U << i;
  }
  for (; undecided != 0; undecided &= undecided - 1) args.heavy.mark(row + lowest_bit(undecided));
}

template <class T, int Rank>
void launch_strips(const Call& call,
                   const GatherArguments<Grouped<LinearPoints<T, Rank>>, T, int>& args) {
  const auto width = static_cast<int>(args.terms.matrix.axes[0].size);
  const int line_strips = kit::ceil_div(width, strip_pixels);
  const int strips = args.rows / width * line_strips;
  const auto kernel = with_light_sum<T>([]<class Sum>(Sum) { return strip_kernel<T, Sum, Rank>; });
  kit::launch(
      call.name(), kernel,
      kit::LaunchPlan{.blocks = kit::ceil_div(strips, gather_threads), .threads = gather_threads},
      call.stream().handle, args, kit::Divisor<std::uint32_t>(line_strips), strips);
}

}  // namespace gridstride::detail::sample
