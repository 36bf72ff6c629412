// The gradient of an embedding: a call of the operator, which has no public function, and its
// reference.
#pragma once

#include "core/table.hpp"
#include "support/exact.hpp"

namespace gridstride::test {

struct Embedding {
  std::int64_t count;
  std::int64_t padding;
  bool scales;

  void backward(const ConstView& gradient, const ConstView& index, const View& out,
                Stream stream = {}) const {
    detail::invoke(detail::find_operator("embedding_backward"), {gradient, index}, {out},
                   {count, padding, scales}, stream);
  }

  Values expected(const Values& gradient, const Values& index, std::int64_t width,
                  DType dtype) const {
    std::vector<std::vector<std::size_t>> uses(count);
    for (std::size_t i = 0; i < index.size(); ++i) uses[index[i]].push_back(i);
    Values out(count * width);
    Exact sum(dtype);
    for (std::int64_t row = 0; row < count; ++row) {
      if (row == padding || uses[row].empty()) continue;
      for (std::int64_t column = 0; column < width; ++column) {
        sum.clear();
        for (const std::size_t i : uses[row]) sum.add(gradient[i * width + column]);
        out[row * width + column] = scales ? mean(sum, uses[row].size(), dtype) : sum.result(dtype);
      }
    }
    return out;
  }

 private:
  /// A float64 quotient of two float32 values rounds to their float32 quotient.
  static Bits mean(Exact& sum, std::size_t terms, DType dtype) {
    const DType wide = dtype == DType::float64 ? dtype : DType::float32;
    const double quotient = decode(sum.result(wide), wide) / static_cast<double>(terms);
    return encode(decode(encode(quotient, wide), wide), dtype);
  }
};

}  // namespace gridstride::test
