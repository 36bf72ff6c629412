// index_add, on either device: rows of many widths, and indices of every skew.
#include <cmath>
#include <random>

#include "cases.hpp"
#include "scatter_check.hpp"

namespace gridstride::bench {
namespace {

struct Case {
  std::int64_t rows;
  std::int64_t width;
  std::int64_t bins;
  /// Indices are floor(r^power * bins) for uniform r.
  double power = 1;
};

std::vector<std::int64_t> random_indices(const Case& sizes) {
  std::mt19937_64 engine(1);
  std::uniform_real_distribution<double> uniform;
  std::vector<std::int64_t> indices(sizes.rows);
  for (std::int64_t& index : indices) {
    const double r = uniform(engine);
    index = static_cast<std::int64_t>((sizes.power == 1 ? r : std::pow(r, sizes.power)) *
                                      static_cast<double>(sizes.bins));
  }
  return indices;
}

std::vector<double> values_of(const Tensor& tensor) {
  return dispatch(tensor.dtype(), [&]<class T>(T) {
    std::vector<double> values;
    values.reserve(tensor.view().count());
    for (const T value : tensor.to_vector<T>())
      values.push_back(static_cast<double>(kit::widen(value)));
    return values;
  });
}

void scatter_row(Bench& bench, const Case& sizes, DType dtype) {
  const std::string name = "index_add " + to_string(dtype) + " " +
                           to_string(Dims{sizes.rows, sizes.width}) + " into " +
                           std::to_string(sizes.bins) + (sizes.power > 1 ? ", skewed" : "");
  if (!bench.wants(name)) return;
  const std::vector<std::int64_t> indices = random_indices(sizes);
  const Tensor index = Tensor::from(indices, bench.device());
  const Tensor source = bench.random({sizes.rows, sizes.width}, dtype);
  const Tensor input = bench.random({sizes.bins, sizes.width}, dtype);
  Tensor out(input.shape(), dtype, bench.device());
  const auto is_right = [&] {
    return agrees_with_float64(values_of(input), indices, values_of(source), values_of(out), dtype);
  };
  bench.row(
      name, bytes_of(index) + bytes_of(source) + 2 * bytes_of(out),
      [&] { index_add(input, 0, index, source, 1, out); }, is_right);
}

}  // namespace

void bench_scatter(Bench& bench, int log_count) {
  const std::int64_t values = std::int64_t{1} << (log_count - 3);
  const std::int64_t rows = values / 16;
  const std::vector<Case> cases{{values, 1, values / 32},
                                {values, 1, values / 32, 6},
                                {values, 1, 256},
                                {values, 1, 1},
                                {rows, 128, rows / 16},
                                {rows, 128, rows / 16, 6},
                                {rows, 127, rows / 16 - 1},
                                {rows, 128, rows / 256},
                                {values / 4, 3, values / 64},
                                {rows / 128, 768, 50257},
                                {1000, 64, 100}};
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    for (const Case& sizes : cases) scatter_row(bench, sizes, dtype);
  }
}

}  // namespace gridstride::bench
