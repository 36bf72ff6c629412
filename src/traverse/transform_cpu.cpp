// Walks a nest tile by tile. An operand's tile is used in place if it is contiguous, and is
// otherwise copied through a buffer that stays in the cache. So one dense loop serves every layout.
#include <algorithm>
#include <cstring>
#include <utility>

#include "gridstride/detail/transform_cpu.hpp"
#include "runtime/threads.hpp"
#include "traverse/streaming.hpp"
#include "traverse/transpose_square.hpp"

namespace gridstride::detail {
namespace {

/// The size of a tile. A larger one reads longer runs of a transposed operand; a smaller one stays
/// in a faster cache.
constexpr std::int64_t buffer_bytes = 32768;
/// The output that is computed between two streaming copies. Longer runs cost fewer calls; short
/// ones keep loads and streaming stores in flight together.
constexpr std::int64_t streaming_run_bytes = 256;
/// The width of a tile that has a transposed operand. Wider tiles write longer runs, but read from
/// that many separate cache lines for each row.
constexpr std::int64_t transposed_columns = 128;
/// How many rows or columns of a tile ahead to prefetch.
constexpr std::int64_t lines_ahead = 8;

/// One operand's part of a tile.
template <class Bits>
struct Patch {
  static constexpr std::int64_t size = sizeof(Bits);
  std::byte* data;
  std::int64_t columns;
  std::int64_t rows;
  std::int64_t column_stride;
  std::int64_t row_stride;

  bool operator==(const Patch&) const = default;

  bool is_dense() const {
    return (column_stride == 1 || columns == 1) && (row_stride == columns || rows == 1);
  }

  std::byte* at(std::int64_t row, std::int64_t column) const {
    return data + (row * row_stride + column * column_stride) * size;
  }

  /// Copies the patch into a dense buffer. It may write up to one vector past the end of the copy.
  void gather(std::byte* __restrict buffer) const {
    const auto move = [&](std::int64_t row, std::int64_t column, const void* source) {
      std::memcpy(buffer + (row * columns + column) * size, source, size);
    };
    if (row_stride != 0 && rows > 1 && std::abs(row_stride) < std::abs(column_stride)) {
      for (auto column = row_stride == 1 ? transpose(buffer) : 0; column < columns; ++column) {
        prefetch_column(column + lines_ahead);
        for (std::int64_t row = 0; row < rows; ++row) move(row, column, at(row, column));
      }
      return;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      if (column_stride == 1) {
        prefetch(at(row, 0), lines_ahead * row_stride * size, columns * size);
        std::memcpy(buffer + row * columns * size, at(row, 0), columns * size);
      } else if (column_stride == 0) {
        Bits value;
        std::memcpy(&value, at(row, 0), size);
        for (std::int64_t column = 0; column < columns; ++column) move(row, column, &value);
      } else {
        for (std::int64_t column = 0; column < columns; ++column)
          move(row, column, at(row, column));
      }
    }
  }

  /// Copies a dense buffer into the patch.
  void scatter(const std::byte* buffer, bool streaming) const {
    const std::int64_t bytes = columns * size;
    for (std::int64_t row = 0; row < rows; ++row, buffer += bytes) {
      if (column_stride != 1) {
        for (std::int64_t column = 0; column < columns; ++column)
          std::memcpy(at(row, column), buffer + column * size, size);
      } else if (streaming && bytes >= 2 * cache_line_bytes) {
        // A row that ends inside a cache line must read that line first, so prefetch it for a later
        // row.
        const std::int64_t to_later_end = lines_ahead * row_stride * size + bytes;
        if ((reinterpret_cast<std::uintptr_t>(at(row, 0)) + to_later_end) % cache_line_bytes != 0)
          prefetch(at(row, 0), to_later_end, 1);
        stream_copy(at(row, 0), buffer, bytes);
      } else {
        std::memcpy(at(row, 0), buffer, bytes);
      }
    }
  }

  [[gnu::always_inline]] void prefetch_column(std::int64_t column) const {
    prefetch(data, column * column_stride * size, rows * size);
  }

  /// Gathers a patch whose columns are contiguous, by transposing small squares. Returns how many
  /// columns it copied.
  std::int64_t transpose(std::byte* __restrict buffer) const {
    constexpr int side = VectorSquare<Bits>::side;
    const auto move = [&](std::int64_t row, std::int64_t column, int lines_in, int lines_out) {
      VectorSquare<Bits>(at(row, column), column_stride * size, lines_in)
          .store_transposed(buffer + (row * columns + column) * size, columns * size, lines_out);
    };
    std::int64_t column = 0;
    if (rows < side) {  // a load extends into the next columns, so there must be no gaps
      for (; column_stride == rows && column + 2 * side <= columns; column += side)
        move(0, column, side, rows);
      return column;
    }
    // The last square along each side overlaps the one before it.
    for (; column < columns; column += side) {
      for (int i = 0; i < side; ++i) prefetch_column(column + i + lines_ahead);
      for (std::int64_t row = 0; row < rows; row += side) {
        if (columns < side) {  // a store spills into the next rows, which are written later
          move(std::min(row, rows - side), 0, columns, side);
        } else {
          move(std::min(row, rows - side), std::min(column, columns - side), side, side);
        }
      }
    }
    return columns;
  }
};

template <class Bits>
class TileWalker {
 public:
  TileWalker(const LoopNest& nest, DenseLoop loop, const void* functor)
      : nest_(nest), loop_(loop), functor_(functor) {
    constexpr std::int64_t capacity = buffer_bytes / sizeof(Bits);
    columns_ = std::min(nest.axes[0].size, capacity);
    for (int k = 1; k < nest.operands; ++k) {
      if (const int axis = nest.fastest_axis(k); axis != 0) {
        nest_.raise_axis(axis);
        columns_ = std::min(columns_, std::max(transposed_columns, capacity / nest_.axes[1].size));
        break;
      }
    }
    rows_ = capacity / columns_;
    tiles_ = nest_.tiled(columns_, rows_).offset_map<std::uint64_t, max_operands>();
    // An output that is also an input is in the cache already.
    streaming_ = nest.count() >= streaming_threshold_bytes / std::int64_t{sizeof(Bits)} &&
                 std::count(nest.data.begin(), nest.data.end(), nest.data[0]) == 1;
  }

  std::int64_t tiles() const { return static_cast<std::int64_t>(tiles_.space().count()); }

  void run(std::int64_t begin, std::int64_t end) const {
    alignas(64) std::byte buffers[max_operands][buffer_bytes + cache_line_bytes];
    Patch<Bits> buffered[max_operands] = {};  // a broadcast operand repeats its tile
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const auto at = tiles_.locate(tile);
      const auto left = [&](int axis, std::int64_t side) {
        const auto done = static_cast<std::int64_t>(at.coordinates[axis]) * side;
        return std::min(side, nest_.axes[axis].size - done);
      };
      const auto patch = [&](int k) {
        return Patch<Bits>{nest_.data[k] + at.offsets[k] * std::int64_t{sizeof(Bits)},
                           left(0, columns_), left(1, rows_), nest_.axes[0].strides[k],
                           nest_.axes[1].strides[k]};
      };
      const void* inputs[max_operands] = {};
      for (int k = 1; k < nest_.operands; ++k) {
        const Patch<Bits> input = patch(k);
        if (!input.is_dense() && input != std::exchange(buffered[k], input))
          input.gather(buffers[k]);
        inputs[k - 1] = input.is_dense() ? input.data : buffers[k];
      }
      write(patch(0), inputs, buffers[0]);
    }
    if (streaming_) finish_streaming();
  }

 private:
  void write(const Patch<Bits>& out, const void** inputs, std::byte* buffer) const {
    const std::int64_t count = out.rows * out.columns;
    if (!out.is_dense()) {
      loop_(functor_, buffer, inputs, count);
      out.scatter(buffer, streaming_);
    } else if (!streaming_) {
      loop_(functor_, out.data, inputs, count);
    } else {
      std::byte* const end = out.data + count * sizeof(Bits);
      for (std::byte* next = out.data; next < end;) {
        const auto past =
            static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(next) % streaming_run_bytes);
        const std::int64_t bytes = std::min(streaming_run_bytes - past, end - next);
        loop_(functor_, buffer, inputs, bytes / std::int64_t{sizeof(Bits)});
        stream_copy(next, buffer, bytes);
        next += bytes;
        for (int k = 0; k + 1 < nest_.operands; ++k) {
          prefetch(inputs[k], prefetch_distance, bytes);
          inputs[k] = static_cast<const std::byte*>(inputs[k]) + bytes;
        }
      }
    }
  }

  LoopNest nest_;
  DenseLoop loop_;
  const void* functor_;
  std::int64_t columns_ = 0;
  std::int64_t rows_ = 0;
  kit::OffsetMap<std::uint64_t, max_operands> tiles_;
  bool streaming_ = false;
};

template <class Bits>
void traverse(const LoopNest& nest, DenseLoop loop, const void* functor) {
  const TileWalker<Bits> walker(nest, loop, functor);
  parallel_for(walker.tiles(),
               static_cast<double>(nest.count()) * nest.element_sizes[0] * nest.operands,
               [&](std::int64_t begin, std::int64_t end) { walker.run(begin, end); });
}

}  // namespace

void transform_cpu(const LoopNest& nest, DenseLoop loop, const void* functor) {
  if (nest.count() == 0) return;
  if (nest.element_sizes[0] == 2) {
    traverse<std::uint16_t>(nest, loop, functor);
  } else if (nest.element_sizes[0] == 4) {
    traverse<std::uint32_t>(nest, loop, functor);
  } else {
    traverse<std::uint64_t>(nest, loop, functor);
  }
}

}  // namespace gridstride::detail
