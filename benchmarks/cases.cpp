#include "cases.hpp"

#include <cstdio>

#include "reduce/reduction.hpp"

namespace gridstride::bench {
namespace {

double bytes_of(const ConstView& view) {
  return static_cast<double>(view.count() * size_of(view.dtype()));
}

template <class Source, class... Views>
std::vector<Peer> ask(const Source& source, const Views&... views) {
  return source ? source(views...) : std::vector<Peer>();
}

/// The first elements of a vector, as a dense tensor of `shape`.
View reshaped(const View& vector, const Dims& shape) {
  return {vector.data(), vector.dtype(), shape, contiguous_strides(shape), vector.device()};
}

void add_row(Bench& bench, const std::string& name, const ConstView& a, const ConstView& b,
             const View& out, const std::vector<Peer>& peers = {}) {
  if (!bench.wants(name)) return;
  const auto is_right = [&](const Dims& at) {
    return element(out, at) == rounded(element(a, at) + element(b, at), out.dtype());
  };
  bench.row(
      name, bytes_of(a) + bytes_of(b) + bytes_of(out), [&] { add(a, b, out); },
      [&] { return holds_at_samples(out.shape(), is_right); }, peers);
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
                  const View& out, const std::vector<Peer>& peers = {}) {
  if (!bench.wants(name)) return 0;
  const auto is_right = [&] {
    const double got = element(out, {});
    detail::reduce(a, b, out, {}, {.force_exact = true});
    return got == element(out, {});
  };
  return bench.row(
      name, bytes_of(a) * (b != nullptr ? 2 : 1),
      [&] { b != nullptr ? dot(a, *b, out) : sum(a, out); }, is_right, peers);
}

}  // namespace

void bench_elementwise(Bench& bench, int log_count, const Peers& peers) {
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
            [&] { return holds_at_samples(out.shape(), is_right); }, ask(peers.fill, out));
      }
      add_row(bench, "add" + kind, x, y, out, ask(peers.add, x, y, out));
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

void bench_reductions(Bench& bench, int log_count, const Peers& peers) {
  const std::int64_t count = std::int64_t{1} << log_count;
  for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16, DType::float16}) {
    const std::string type = " " + to_string(dtype);
    Tensor first = bench.random({count}, dtype);
    Tensor second = bench.random({count}, dtype);
    Tensor result({}, dtype, bench.device());
    const View out = result;
    const View a = first;
    const ConstView b = second;
    const double dot_time = reduce_row(bench, "dot" + type, a, &b, out, ask(peers.dot, a, b, out));
    const double sum_time =
        reduce_row(bench, "sum" + type, a, nullptr, out, ask(peers.sum, a, out));
    const ConstView shifted = b.slice(0, 1, count - 1);
    reduce_row(bench, "dot" + type + ", misaligned", a.slice(0, 0, count - 1), &shifted, out);
    for (const std::int64_t small : {33792, 1000003}) {
      if (dtype != DType::float32) break;
      const ConstView x = a.slice(0, 0, small);
      const ConstView y = b.slice(0, 0, small);
      reduce_row(bench, "dot" + type + ", " + std::to_string(small), x, &y, out,
                 ask(peers.dot, x, y, out));
    }

    // The second half cancels the first, and a huge value makes the fast pass lose bits. Only a
    // float16 sum has too little range for that.
    const std::int64_t half = count / 2;
    fill(a.slice(0, 0, 1), dtype == DType::float16 ? 6e4 : 1e30);
    multiply(a.slice(0, half - 1, half, -1), -1, a.slice(0, half, half));
    copy(b.slice(0, half - 1, half, -1), second.view().slice(0, half, half));
    const double hard_dot = reduce_row(bench, "dot" + type + ", all cancels", a, &b, out);
    const double hard_sum = reduce_row(bench, "sum" + type + ", all cancels", a, nullptr, out);
    if (dot_time * sum_time * hard_dot * hard_sum == 0) continue;  // filtered out
    std::printf("  when all cancels, dot takes %.2f and sum %.2f times the ordinary time\n",
                hard_dot / dot_time, hard_sum / sum_time);
  }
}

}  // namespace gridstride::bench
