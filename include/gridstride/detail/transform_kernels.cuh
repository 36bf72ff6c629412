// The three kernels of a transform. Each issues all its loads before it uses the first.
#pragma once

#include <cstdint>
#include <utility>

#include "gridstride/detail/transform_plan.hpp"
#include "gridstride/kit/index_space.hpp"
#include "gridstride/kit/pack.cuh"

namespace gridstride::detail {

/// More threads start fewer blocks; fewer spread a small tensor over more multiprocessors.
inline constexpr int transform_threads = 256;

/// Operand 0 is the output; the others are the inputs.
template <class T, int Operands>
struct TransformOperands {
  T* data[Operands];
  Access access[Operands];
};

/// The functor's results for packs[1], packs[2], ...
template <class T, int Width, int Operands, class Functor>
__device__ kit::Pack<T, Width> apply(const Functor& functor,
                                     const kit::Pack<T, Width> (&packs)[Operands]) {
  return [&]<int... Input>(std::integer_sequence<int, Input...>) {
    return kit::Pack<T, Width>::narrowed(
        [&](int i) { return functor(packs[Input + 1].wide(i)...); });
  }
  (std::make_integer_sequence<int, Operands - 1>());
}

/// Transforms the one element that lies at `offset(operand)`.
template <class T, int Operands, class Functor, class Offset>
__device__ void apply_one(const Functor& functor, const TransformOperands<T, Operands>& operands,
                          Offset offset) {
  kit::Pack<T, 1> values[Operands];
#pragma unroll
  for (int k = 1; k < Operands; ++k)
    values[k] = kit::Pack<T, 1>::load(operands.data[k] + offset(k));
  detail::apply(functor, values).store(operands.data[0] + offset(0));
}

/// For contiguous operands. Each thread takes `Items` 16-byte packs, which are aligned in the
/// output. A misaligned input is read as two aligned packs and shifted.
template <int Items, class T, int Operands, class Functor>
__global__ void __launch_bounds__(transform_threads)
    transform_flat(Functor functor, TransformOperands<T, Operands> operands, kit::PackPlan plan) {
  using Reader = kit::PackReader<T>;
  const std::uint32_t first = blockIdx.x * (Items * transform_threads) + threadIdx.x;
  const auto packs = static_cast<std::uint32_t>(plan.packs);
  const auto reader = [&](int k) { return Reader(operands.data[k] + plan.head); };

  // 1. Issue all the loads.
  typename Reader::Fetched fetched[Items][Operands];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const std::uint32_t pack = first + item * transform_threads;
#pragma unroll
    for (int k = 1; k < Operands; ++k) {
      if (pack < packs) fetched[item][k] = reader(k).fetch(pack);
    }
  }

  // 2. Align each input, apply the functor, and store.
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    const std::uint32_t pack = first + item * transform_threads;
    if (pack >= packs) break;
    kit::Pack<T> values[Operands];
#pragma unroll
    for (int k = 1; k < Operands; ++k) values[k] = reader(k).finish(fetched[item][k]);
    detail::apply(functor, values).store(operands.data[0] + plan.head + pack * kit::Pack<T>::width);
  }

  // 3. Block 0 takes the single elements before the first pack and after the last.
  if (blockIdx.x == 0 && threadIdx.x < plan.edges()) {
    apply_one(functor, operands, [&](int) { return plan.edge_index(threadIdx.x); });
  }
}

/// For strided or broadcast operands. Each thread takes `Items` packs of the output, and converts
/// each pack's index to offsets once. A pack lies in at most two rows.
template <int Items, int Width, class T, int Operands, class Functor>
__global__ void __launch_bounds__(transform_threads)
    transform_mapped(Functor functor, TransformOperands<T, Operands> operands, kit::PackPlan plan,
                     kit::OffsetMap<std::uint32_t, Operands> map) {
  using Pack = kit::Pack<T, Width>;
  const std::uint32_t first = blockIdx.x * (Items * transform_threads) + threadIdx.x;
  const auto packs = static_cast<std::uint32_t>(plan.packs);
  const auto index = [&](int item) {
    return static_cast<std::uint32_t>(plan.head) + (first + item * transform_threads) * Width;
  };

  // 1. Locate each pack, and load the inputs that hold it as one aligned pack.
  Pack values[Items][Operands];
  typename decltype(map)::Location at[Items];
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    if (first + item * transform_threads >= packs) break;
    at[item] = map.locate(index(item));
#pragma unroll
    for (int k = 1; k < Operands; ++k) {
      if (Width == 1 || operands.access[k] == Access::whole) {
        values[item][k] = Pack::load(operands.data[k] + at[item].offsets[k]);
      }
    }
  }

  // 2. Load the other inputs by repeating or gathering elements, apply the functor, and store.
#pragma unroll
  for (int item = 0; item < Items; ++item) {
    if (first + item * transform_threads >= packs) break;
#pragma unroll
    for (int k = 1; k < Operands && Width > 1; ++k) {
      const T* source = operands.data[k];
      const std::int32_t offset = at[item].offsets[k];
      if (operands.access[k] == Access::splat) {
        values[item][k] = Pack::of([value = source[offset]](int) { return value; });
      } else if (operands.access[k] == Access::gather) {
        const std::uint32_t step = map.stride(0, k);
        const std::uint32_t in_row = map.space().size(0) - at[item].coordinates[0];
        std::uint32_t next_row = 0;  // unsigned, because subtracting in_row steps may wrap
        if (in_row < Width) next_row = map.locate(index(item) + in_row).offsets[k] - in_row * step;
        values[item][k] = Pack::of([&](std::uint32_t i) {
          return source[static_cast<std::int32_t>((i < in_row ? offset : next_row) + i * step)];
        });
      }
    }
    detail::apply(functor, values[item]).store(operands.data[0] + at[item].offsets[0]);
  }

  // 3. Block 0 takes the single elements before the first pack and after the last.
  if (Width > 1 && blockIdx.x == 0 && threadIdx.x < plan.edges()) {
    const auto edge = map.locate(static_cast<std::uint32_t>(plan.edge_index(threadIdx.x)));
    apply_one(functor, operands, [&](int k) { return edge.offsets[k]; });
  }
}

/// The two axes that a tiled transform cuts into squares.
template <int Operands>
struct TiledPlane {
  std::int32_t columns;
  std::int32_t rows;
  std::int32_t column_strides[Operands];
  std::int32_t row_strides[Operands];
};

/// For inputs that are contiguous along another axis than the output. A block takes one square of
/// `Side` by `Side` elements. It reads such an input down the columns and transposes it in shared
/// memory, so that every global access is coalesced.
///
///     transposed input       shared memory       other inputs, and the output
///       t0  t2  t4
///       |   |   |    write     +-------+    read     t0 ---> t1 --->
///       v   v   v   columns    |       |    rows     t2 ---> t3 --->
///       t1  t3  t5  ------->   |       |   ------>   t4 ---> t5 --->
///       |   |   |              +-------+
///       v   v   v                                    (an arrow is one thread's pack)
template <int Side, int Width, class T, int Operands, class Functor>
__global__ void __launch_bounds__(transform_threads)
    transform_tiled(Functor functor, TransformOperands<T, Operands> operands,
                    TiledPlane<Operands> plane, kit::OffsetMap<std::uint32_t, Operands> tiles) {
  using Pack = kit::Pack<T, Width>;
  constexpr int packs_per_line = Side / Width;
  constexpr int lines_per_step = transform_threads / packs_per_line;
  constexpr int items = Side / lines_per_step;
  __shared__ alignas(kit::pack_bytes) T square[Side][Side];
  // The XOR swizzle spreads a column over the banks, and keeps each pack of a row contiguous.
  const auto cell = [&](int row, int column) { return &square[row][column ^ (row & -Width)]; };

  const auto tile = tiles.locate(blockIdx.x);
  const int columns = plane.columns - tile.coordinates[0] * Side;
  const int rows = plane.rows - tile.coordinates[1] * Side;
  const int along = threadIdx.x % packs_per_line * Width;
  const auto line = [](int item) -> int {
    return threadIdx.x / packs_per_line + item * lines_per_step;
  };

  // Calls `visit(item, address)` for this thread's packs of operand k that lie inside the tensor. A
  // line is a row, or a column for a transposed input.
  const auto for_each_pack = [&](int k, bool transposed, auto visit) {
    const int along_stride = transposed ? plane.row_strides[k] : plane.column_strides[k];
    const int line_stride = transposed ? plane.column_strides[k] : plane.row_strides[k];
    const int lines = along < (transposed ? rows : columns) ? (transposed ? columns : rows) : 0;
#pragma unroll
    for (int item = 0; item < items; ++item) {
      if (line(item) >= lines) continue;
      visit(item,
            operands.data[k] + (tile.offsets[k] + along * along_stride + line(item) * line_stride));
    }
  };

  // 1. Load each input along its contiguous axis.
  Pack values[items][Operands] = {};
#pragma unroll
  for (int k = 1; k < Operands; ++k) {
    if (Width > 1 && operands.access[k] == Access::splat) {
      for_each_pack(k, false, [&](int item, const T* source) {
        values[item][k] = Pack::of([value = *source](int) { return value; });
      });
    } else {
      for_each_pack(k, operands.access[k] == Access::transpose,
                    [&](int item, const T* source) { values[item][k] = Pack::load(source); });
    }
  }

  // 2. Pass each transposed input through shared memory: write columns, and read rows.
#pragma unroll
  for (int k = 1; k < Operands; ++k) {
    if (operands.access[k] != Access::transpose) continue;
    if (k > 1) __syncthreads();
#pragma unroll
    for (int item = 0; item < items; ++item) {
#pragma unroll
      for (int i = 0; i < Width; ++i) *cell(along + i, line(item)) = values[item][k][i];
    }
    __syncthreads();
#pragma unroll
    for (int item = 0; item < items; ++item) values[item][k] = Pack::load(cell(line(item), along));
  }

  // 3. Apply the functor, and store along the rows.
  for_each_pack(0, false, [&](int item, T* destination) {
    detail::apply(functor, values[item]).store(destination);
  });
}

}  // namespace gridstride::detail
