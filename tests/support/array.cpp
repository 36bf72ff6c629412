#include "support/array.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace gridstride::test {
namespace {

constexpr std::int64_t guard_elements = 256;

/// Calls `visit` with the size of an element as a constant, which makes copying one fast.
template <class Visit>
void with_size(DType dtype, Visit visit) {
  dispatch(dtype, [&]<class T>(T) { visit(std::integral_constant<int, sizeof(T)>()); });
}

/// Vectors of `std::byte` compare one byte at a time.
bool same_bytes(const std::vector<std::byte>& a, const std::vector<std::byte>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

Layout dense(const Dims& shape, int shift) { return {shape, contiguous_strides(shape), shift}; }

Layout ordered(const Dims& shape, const Dims& order) {
  Layout layout{shape, shape};
  std::int64_t stride = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    layout.strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return layout;
}

Layout random_layout(const Dims& shape, Random& random) {
  Dims order = shape;
  std::iota(order.begin(), order.end(), 0);
  if (random.one_in(3)) std::shuffle(order.begin(), order.end(), random.engine());
  Layout layout{shape, shape, random.one_in(3) ? static_cast<int>(random.integer(1, 70)) : 0};
  const bool gaps = random.one_in(3);
  std::int64_t stride = gaps && random.one_in(3) ? random.integer(2, 3) : 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    layout.strides[axis] = gaps && random.one_in(4) ? -stride : stride;
    const std::int64_t padding = gaps && random.one_in(2) ? random.pick(std::array{1, 3, 8}) : 0;
    stride = stride * std::max<std::int64_t>(shape[axis], 1) + padding;
  }
  return layout;
}

std::string to_string(const Layout& layout) {
  return to_string(layout.shape) + " by " + to_string(layout.strides) + " + " +
         std::to_string(layout.shift);
}

std::int64_t count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

std::vector<std::int64_t> offsets_of(const Dims& shape, const Dims& strides) {
  std::vector<std::int64_t> offsets(count_of(shape));
  std::int64_t* const data = offsets.data();
  std::int64_t done = 1;
  for (int axis = shape.size() - 1; axis >= 0 && !offsets.empty(); done *= shape[axis--]) {
    const std::int64_t stride = strides[axis];
    for (std::int64_t i = done, end = done * shape[axis]; i < end; ++i)
      data[i] = data[i - done] + stride;
  }
  return offsets;
}

Values broadcast(const Values& values, const Dims& from, const Dims& to) {
  if (from == to) return values;
  Dims strides = to;
  for (int axis = 0; axis < to.size(); ++axis) {
    const int own = axis - (to.size() - from.size());
    strides[axis] = own < 0 || from[own] == 1 ? 0 : contiguous_strides(from)[own];
  }
  Values result;
  for (const std::int64_t offset : offsets_of(to, strides)) result.push_back(values[offset]);
  return result;
}

Array::Array(const Layout& layout, DType dtype, Device device, const Values& values)
    : layout_(layout), dtype_(dtype), offsets_(offsets_of(layout.shape, layout.strides)) {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
  for (int axis = 0; axis < layout.shape.size() && !offsets_.empty(); ++axis) {
    const std::int64_t reach = (layout.shape[axis] - 1) * layout.strides[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  origin_ = guard_elements + layout.shift - lowest;
  const int size = size_of(dtype);
  const std::int64_t words = (origin_ + highest + guard_elements) * size / 8;
  initial_.resize(words * 8);
  std::memset(initial_.data(), static_cast<int>(poison), initial_.size());
  with_size(dtype, [&](auto bytes) {
    for (std::size_t i = 0; i < values.size(); ++i)
      std::memcpy(&initial_[(origin_ + offsets_.at(i)) * bytes], &values[i], bytes);
  });
  memory_ = Tensor::from(ConstView(initial_.data(), DType::int64, {words}, {1}), device);
}

View Array::view() {
  return {static_cast<std::byte*>(memory_.view().data()) + origin_ * size_of(dtype_), dtype_,
          layout_.shape, layout_.strides, memory_.device()};
}

std::span<std::byte> Array::memory() {
  return {static_cast<std::byte*>(memory_.view().data()), initial_.size()};
}

std::vector<std::byte> Array::download() const {
  std::vector<std::int64_t> words;
  if (memory_.device().is_cuda()) words = memory_.to_vector<std::int64_t>();
  const auto* const bytes =
      static_cast<const std::byte*>(words.empty() ? memory_.view().data() : words.data());
  return {bytes, bytes + initial_.size()};
}

Values Array::elements_of(std::vector<std::byte> bytes) const {
  Values values(offsets_.size());
  with_size(dtype_, [&](auto size) {
    for (std::size_t i = 0; i < values.size(); ++i)
      std::memcpy(&values[i], &bytes[(origin_ + offsets_[i]) * size], size);
    for (const std::int64_t offset : offsets_)
      std::memcpy(&bytes[(origin_ + offset) * size], &initial_[(origin_ + offset) * size], size);
  });
  EXPECT_TRUE(same_bytes(bytes, initial_))
      << "memory outside " << to_string(layout_) << " was written";
  return values;
}

bool Array::untouched() const { return same_bytes(download(), initial_); }

}  // namespace gridstride::test
