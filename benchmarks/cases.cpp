#include "cases.hpp"

#include <cstdio>

#include "exact/force_exact.hpp"

namespace gridstride::bench {
namespace {

template <class Source, class... Views>
std::vector<Baseline> ask(const Source& source, const Views&... views) {
  return source ? source(views...) : std::vector<Baseline>();
}

void add_row(Bench& bench, const std::string& name, const ConstView& a, const ConstView& b,
             const View& out, const std::vector<Baseline>& baselines = {}) {
  if (!bench.wants(name)) return;
  const auto is_right = [&](const Dims& at) {
    return element(out, at) == rounded(element(a, at) + element(b, at), out.dtype());
  };
  bench.row(
      name, bytes_of(a) + bytes_of(b) + bytes_of(out), [&] { add(a, b, out); },
      [&] { return holds_at_samples(out.shape(), is_right); }, baselines);
}

void copy_row(Bench& bench, const std::string& name, const ConstView& x, const View& storage) {
  if (!bench.wants(name)) return;
  const View out = reshaped(storage, x.shape());
  const auto is_right = [&](const Dims& at) { return element(out, at) == element(x, at); };
  bench.row(
      name, 2 * bytes_of(x), [&] { copy(x, out); },
      [&] { return holds_at_samples(out.shape(), is_right); });
}

/// Checks against the exact pass, which shares no arithmetic with the fast one.
double reduce_row(Bench& bench, const std::string& name, const ConstView& a, const ConstView* b,
                  const View& out, const std::vector<Baseline>& baselines = {}) {
  if (!bench.wants(name)) return 0;
  const auto is_right = [&] {
    const double got = element(out, {});
    const detail::ForceExactPass forced;
    b != nullptr ? dot(a, *b, out) : sum(a, out);
    return got == element(out, {});
  };
  return bench.row(
      name, bytes_of(a) * (b != nullptr ? 2 : 1),
      [&] { b != nullptr ? dot(a, *b, out) : sum(a, out); }, is_right, baselines);
}

/// One rank's work in a distributed dot, without the two exchanges.
void partial_row(Bench& bench, const std::string& type, const Terms& terms, const View& out) {
  const std::string name = "dot" + type + ", through partial sums";
  if (!bench.wants(name)) return;
  Tensor partial({partial_sum_words}, DType::int64, bench.device());
  Tensor undecided({}, DType::int32, bench.device());
  const auto work = [&] {
    bound_sum(terms, out.dtype(), partial);
    try_round_sum(partial, Statistic::sum, out, undecided);
    refine_sum(terms, undecided, partial);
    try_round_sum(partial, Statistic::sum, out, undecided);
  };
  const auto local = [&] { dot(terms.a, *terms.b, out); };
  const auto is_right = [&] {
    const double got = element(out, {});
    local();
    return got == element(out, {});
  };
  bench.row(name, 2 * bytes_of(terms.a), work, is_right, {{"dot", local}});
}

}  // namespace

void make_cancel(const View& a, const View& b, int axis) {
  const std::int64_t size = a.shape()[axis];
  const std::int64_t half = size / 2;
  // Only a float16 sum has too little range for the fast pass to lose bits.
  fill(a.slice(axis, 0, 1), a.dtype() == DType::float16 ? 6e4 : 1e30);
  const auto mirror = [&](const View& x, int sign) {
    const ConstView first = x.slice(axis, 0, half);
    Tensor held(first.shape(), x.dtype(), x.device());
    multiply(first, sign, held);
    copy(held, x.slice(axis, size - 1, half, -1));
  };
  mirror(a, -1);
  mirror(b, 1);
}

void bench_elementwise(Bench& bench, int log_count, const Baselines& baselines) {
  const std::int64_t count = std::int64_t{1} << log_count;
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const std::string type = " " + to_string(dtype);
    Tensor first = bench.random({count}, dtype);
    Tensor second = bench.random({count}, dtype);
    Tensor third = bench.random({count}, dtype);
    const View a = first;
    const View b = second;
    const View c = third;
    for (const int skip : {0, 1}) {
      const std::string kind = type + (skip == 0 ? "" : ", misaligned");
      const View out = c.slice(0, skip, count - skip);
      const View x = a.slice(0, skip, count - skip);
      const View y = b.slice(0, 0, count - skip);
      if (bench.wants("fill" + kind)) {
        const auto is_right = [&](const Dims& at) { return element(out, at) == 1.5; };
        bench.row(
            "fill" + kind, bytes_of(out), [&] { fill(out, 1.5); },
            [&] { return holds_at_samples(out.shape(), is_right); }, ask(baselines.fill, out));
      }
      add_row(bench, "add" + kind, x, y, out, ask(baselines.add, x, y, out));
    }
    for (const Dims& shape : {Dims{count >> 22, 256, 128, 128}, Dims{count >> 22, 255, 127, 127},
                              Dims{count >> 15, 512, 7, 7}, Dims{count >> 18, 3, 224, 224}}) {
      const std::string kind = type + " " + to_string(shape);
      const View image = reshaped(a, shape);
      add_row(bench, "bias add" + kind, image, reshaped(b, {shape[1], 1, 1}), reshaped(c, shape));
      copy_row(bench, "to NHWC" + kind, image.permute({0, 2, 3, 1}), c);
      const View last = reshaped(a, {shape[0], shape[2], shape[3], shape[1]});
      copy_row(bench, "to NCHW" + kind, last.permute({0, 3, 1, 2}), c);
    }
    for (const int less : {0, 1}) {
      const std::int64_t side = (1 << log_count / 2) - less;
      add_row(bench, "transposed add" + type + ", side " + std::to_string(side),
              reshaped(a, {side, side}), reshaped(b, {side, side}).permute({1, 0}),
              reshaped(c, {side, side}));
    }
  }
}

void bench_reductions(Bench& bench, int log_count, const Baselines& baselines) {
  const std::int64_t count = std::int64_t{1} << log_count;
  for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::float16}) {
    const std::string type = " " + to_string(dtype);
    Tensor first = bench.random({count}, dtype);
    Tensor second = bench.random({count}, dtype);
    Tensor result({}, dtype, bench.device());
    const View out = result;
    const View a = first;
    const ConstView b = second;
    const double dot_time =
        reduce_row(bench, "dot" + type, a, &b, out, ask(baselines.dot, a, b, out));
    const double sum_time =
        reduce_row(bench, "sum" + type, a, nullptr, out, ask(baselines.sum, a, out));
    partial_row(bench, type, {a, b}, out);
    const ConstView shifted = b.slice(0, 1, count - 1);
    reduce_row(bench, "dot" + type + ", misaligned", a.slice(0, 0, count - 1), &shifted, out);
    for (const std::int64_t small : {33792, 1000003}) {
      if (dtype != DType::float32) break;
      const ConstView x = a.slice(0, 0, small);
      const ConstView y = b.slice(0, 0, small);
      reduce_row(bench, "dot" + type + ", " + std::to_string(small), x, &y, out,
                 ask(baselines.dot, x, y, out));
    }

    make_cancel(a, second, 0);
    const double hard_dot = reduce_row(bench, "dot" + type + ", all cancels", a, &b, out);
    const double hard_sum = reduce_row(bench, "sum" + type + ", all cancels", a, nullptr, out);
    if (dot_time * sum_time * hard_dot * hard_sum == 0) continue;  // filtered out
    std::printf("  when all cancels, dot takes %.2f and sum %.2f times the ordinary time\n",
                hard_dot / dot_time, hard_sum / sum_time);
  }
}

}  // namespace gridstride::bench
