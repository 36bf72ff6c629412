#include "ops/pool/layouts.hpp"

#include <algorithm>
#include <numeric>

namespace gridstride::test {
namespace {

Layout packed(const Layout& like) {
  Dims order = like.shape;
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
    return std::abs(like.strides[static_cast<int>(a)]) >
           std::abs(like.strides[static_cast<int>(b)]);
  });
  Layout layout = ordered(like.shape, order);
  layout.shift = like.shift;
  return layout;
}

constexpr Bits poison_word = 0x5a5a5a5a;

Values as_words(const Layout& layout, const Values& values) {
  Values words((layout.shift + count_of(layout.shape)) / 4 + 1, poison_word);
  const std::vector<std::int64_t> offsets = offsets_of(layout.shape, layout.strides);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::int64_t at = layout.shift + offsets[i];
    words[at / 4] ^= (values[i] ^ 0x5a) << at % 4 * 8;
  }
  return words;
}

}  // namespace

Layout arrange(const Dims& shape, int rank, Arrangement arrangement, Random& random) {
  if (arrangement == Arrangement::channels_first) return dense(shape);
  if (arrangement == Arrangement::scattered && !random.one_in(4))
    return random_layout(shape, random);
  Dims order = shape;
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.end() - rank - 1, order.end() - rank, order.end());
  Layout layout = ordered(shape, order);
  if (arrangement == Arrangement::scattered) layout.shift = static_cast<int>(random.integer(0, 9));
  return layout;
}

ByteArray::ByteArray(const Layout& like, Device device, const Values& values)
    : layout_(packed(like)),
      words_(dense({(like.shift + count_of(like.shape)) / 4 + 1}), DType::int32, device,
             as_words(layout_, values)) {}

View ByteArray::view() {
  const View words = words_.view();
  return {static_cast<char*>(words.data()) + layout_.shift, detail::byte_dtype, layout_.shape,
          layout_.strides, words.device()};
}

Values ByteArray::read() const {
  const Values words = words_.read();
  Values values;
  for (const std::int64_t offset : offsets_of(layout_.shape, layout_.strides)) {
    const std::int64_t at = layout_.shift + offset;
    values.push_back(words[at / 4] >> at % 4 * 8 & 0xff);
  }
  EXPECT_TRUE(words == as_words(layout_, values)) << "memory beside the offsets was written";
  return values;
}

}  // namespace gridstride::test
