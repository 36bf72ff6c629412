// Shapes, strides and lists of axes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "gridstride/kit/config.hpp"
#include "gridstride/kit/error.hpp"

namespace gridstride {

/// The most axes that a tensor can have: 8.
using kit::max_rank;

/// A list of up to `max_rank` integers: one for each axis, outermost first. Adding more throws
/// `ValueError`.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values) {
    check_rank(values.size());
    for (const std::int64_t value : values) values_[size_++] = value;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t* begin() { return values_.data(); }
  std::int64_t* end() { return values_.data() + size_; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    check_rank(size_ + 1);
    values_[size_++] = value;
  }

  bool operator==(const Dims&) const = default;

 private:
  static void check_rank(std::size_t rank) {
    if (rank > max_rank) {
      detail::fail<ValueError>("Dims", "expected at most ", max_rank, " axes, got ", rank);
    }
  }

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// The strides, in elements, of a dense row-major tensor.
Dims contiguous_strides(const Dims& shape);

/// The shape that `a` and `b` broadcast to, by NumPy's rules. Throws `ValueError` if there is none.
Dims broadcast_shapes(const Dims& a, const Dims& b);

/// Formats the list as Python prints a tuple: "(2, 3)".
std::string to_string(const Dims& dims);

}  // namespace gridstride
