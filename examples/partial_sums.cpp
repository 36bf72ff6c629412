// An exact sum of data that comes in pieces.
#include <cstdio>
#include <gridstride/gridstride.hpp>
#include <vector>

int main() {
  using namespace gridstride;
  PartialSum total;
  for (const std::vector<double>& piece : {std::vector{1e100, 1.0}, {-1e100}, {2.0}}) {
    PartialSum partial;
    partial_sum({piece}, partial);
    total += partial;
  }
  double result = 0;
  round_sum(total, Statistic::mean, View(&result, {}));  // 0.75
  std::printf("%g\n", result);
}
