// Test tensors with any layout, inside guarded memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "gridstride/tensor.hpp"
#include "support/numbers.hpp"

namespace gridstride::test {

struct Layout {
  Dims shape;
  Dims strides;
  /// Elements by which the lowest address misses a 256-byte boundary.
  int shift = 0;
};

Layout dense(const Dims& shape, int shift = 0);

/// Dense, with axis `order[0]` outermost in memory.
Layout ordered(const Dims& shape, const Dims& order);

/// Dense, shifted, permuted, padded, stepped or reversed, at random. No elements overlap.
Layout random_layout(const Dims& shape, Random& random);

std::string to_string(const Layout& layout);

std::int64_t count_of(const Dims& shape);

/// The offset of each element in row-major order.
std::vector<std::int64_t> offsets_of(const Dims& shape, const Dims& strides);

/// The values of `from`, in row-major order, broadcast to `to`.
Values broadcast(const Values& values, const Dims& from, const Dims& to);

/// Every byte that is not an element, around the tensor and between its rows, holds poison.
class Array {
 public:
  static constexpr std::byte poison{0x5a};

  /// With no values, the elements are poison too.
  Array(const Layout& layout, DType dtype, Device device, const Values& values = {});

  View view();
  operator View() { return view(); }
  operator ConstView() const { return const_cast<Array*>(this)->view(); }

  /// The elements in row-major order. Fails the test if any other byte has changed.
  Values read() const { return elements_of(download()); }

  /// All the memory, guards included, and what `read` makes of a copy of it.
  std::span<std::byte> memory();
  Values elements_of(std::vector<std::byte> bytes) const;

  /// Whether every byte is as it was made.
  bool untouched() const;

 private:
  std::vector<std::byte> download() const;

  Layout layout_;
  DType dtype_;
  std::vector<std::int64_t> offsets_;
  std::int64_t origin_ = 0;
  std::vector<std::byte> initial_;
  Tensor memory_{{0}, DType::int64};
};

}  // namespace gridstride::test
