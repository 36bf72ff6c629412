// divmod and unravel_index, on either device.
#include <random>

#include "cases.hpp"

namespace gridstride::bench {
namespace {

template <class T>
Tensor random_integers(std::int64_t count, T low, T high, Device device) {
  std::mt19937_64 engine(1);
  std::vector<T> values(count);
  for (T& value : values)
    value =
        static_cast<T>(low + static_cast<std::int64_t>(engine() % (std::int64_t{high} - low + 1)));
  return Tensor::from(values, device);
}

template <class T>
void divmod_row(Bench& bench, std::int64_t count, T most) {
  const std::string name = "divmod " + to_string(dtype_of<T>);
  if (!bench.wants(name)) return;
  constexpr std::int64_t divisor = 1000;
  const Tensor x = random_integers<T>(count, -most, most, bench.device());
  Tensor quotient({count}, x.dtype(), bench.device());
  Tensor remainder({count}, x.dtype(), bench.device());
  const auto is_right = [&](const Dims& at) {
    const double rest = element(remainder, at);
    return rest >= 0 && rest < divisor && element(quotient, at) * divisor + rest == element(x, at);
  };
  bench.row(
      name, 3.0 * sizeof(T) * static_cast<double>(count),
      [&] { divmod(x, divisor, quotient, remainder); },
      [&] { return holds_at_samples({count}, is_right); });
}

void unravel_row(Bench& bench, std::int64_t count) {
  const std::string name = "unravel_index int64 into four axes";
  if (!bench.wants(name)) return;
  const Dims shape{640, 255, 127, 1270};
  const Tensor indices = random_integers<std::int64_t>(
      count, 0, shape[0] * shape[1] * shape[2] * shape[3] - 1, bench.device());
  Tensor all({shape.size(), count}, DType::int64, bench.device());
  std::vector<View> coordinates;
  coordinates.reserve(shape.size());
  for (int axis = 0; axis < shape.size(); ++axis)
    coordinates.push_back({pointer<std::int64_t>(all) + axis * count, {count}, bench.device()});
  const auto is_right = [&](const Dims& at) {
    double index = 0;
    for (int axis = 0; axis < shape.size(); ++axis) {
      const double coordinate = element(coordinates[axis], at);
      if (coordinate < 0 || coordinate >= static_cast<double>(shape[axis])) return false;
      index = index * static_cast<double>(shape[axis]) + coordinate;
    }
    return index == element(indices, at);
  };
  bench.row(
      name, 40.0 * static_cast<double>(count), [&] { unravel_index(indices, shape, coordinates); },
      [&] { return holds_at_samples({count}, is_right); });
}

}  // namespace

void bench_index(Bench& bench, int log_count) {
  const std::int64_t count = std::int64_t{1} << log_count;
  divmod_row<std::int32_t>(bench, count, 0x7fffffff);
  divmod_row<std::int64_t>(bench, count, std::int64_t{1} << 52);
  unravel_row(bench, count);
}

}  // namespace gridstride::bench
