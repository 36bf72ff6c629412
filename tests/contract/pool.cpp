// The rows of pool.hpp. The bits of a sum are those of the one definition of its order, which must
// be close to the naive sum.
#include <algorithm>
#include <cmath>

#include "contract/table.hpp"
#include "ops/pool/definition.hpp"

namespace gridstride::test {
namespace {

constexpr std::int64_t most_argument = std::int64_t{1} << 56;

enum class Rule : std::uint8_t { strided, adaptive, fractional };

bool in_range(const Dims& values, std::int64_t least) {
  return std::ranges::all_of(
      values, [&](std::int64_t value) { return value >= least && value <= most_argument; });
}

bool has_planes(const Dims& shape, std::int64_t rank) {
  return rank >= 1 && rank <= 3 && (shape.size() == rank + 1 || shape.size() == rank + 2) &&
         std::find(shape.end() - rank, shape.end(), 0) == shape.end();
}

/// Each of these draws windows for these spatial sizes, and says whether they are sound.
bool draw_strided(Draft& draft, const Dims& sizes, PoolCase& pooling) {
  Random& random = draft.random;
  StridedWindows windows{.ceil_mode = random.one_in(3), .count_include_pad = !random.one_in(3)};
  if (random.one_in(6))
    windows.divisor_override = draft.number("divisor", random.pick(std::array{1, 3, -7}));
  const bool is_plain = random.one_in(4);
  bool is_sound = !pooling.is_mean || windows.divisor_override != 0;
  for (const std::int64_t size : sizes) {
    const std::int64_t usual =
        random.integer(1, random.one_in(5) ? size : std::min<std::int64_t>(size, 3));
    const std::int64_t kernel = draft.number("kernel", usual);
    windows.kernel_size.push_back(kernel);
    if (!in_range({kernel}, 1)) is_sound = false;
    const std::int64_t tame = std::clamp<std::int64_t>(kernel, 1, most_argument);
    std::int64_t stride = tame;
    std::int64_t padding = 0;
    std::int64_t dilation = 1;
    if (!is_plain) {
      const bool can_dilate = !pooling.is_mean && tame <= size / 2;
      windows.stride.push_back(stride =
                                   draft.number("stride", random.integer(tame / 8 + 1, tame + 1)));
      windows.padding.push_back(
          padding =
              draft.number("padding", random.one_in(2) ? tame / 2 : random.integer(0, tame / 2)));
      windows.dilation.push_back(
          dilation = draft.number("dilation", can_dilate ? random.integer(1, 2) : 1));
    }
    is_sound = is_sound && in_range({stride, dilation}, 1) && padding >= 0 &&
               padding <= kernel / 2 && (!pooling.is_mean || dilation == 1) &&
               __int128_t{dilation} * (kernel - 1) <
                   size + 2 * padding + (windows.ceil_mode ? stride - 1 : 0);
  }
  pooling.windows = windows;
  return is_sound;
}

bool draw_adaptive(Draft& draft, const Dims& sizes, PoolCase& pooling) {
  Dims outputs;
  for (const std::int64_t size : sizes)
    outputs.push_back(
        draft.number("output", draft.random.integer(1, draft.random.one_in(3) ? 2 : size + 2)));
  pooling.windows = AdaptiveWindows{outputs};
  return in_range(outputs, 0);
}

bool draw_fractional(Draft& draft, const Dims& sizes, PoolCase& pooling) {
  FractionalWindows windows{.seed = draft.random.engine()()};
  bool is_sound = !pooling.is_mean && sizes.size() > 1;
  for (const std::int64_t size : sizes) {
    const std::int64_t usual = draft.random.integer(1, std::min<std::int64_t>(size, 4));
    const std::int64_t kernel = draft.number("kernel", usual);
    const std::int64_t output = draft.number("output", draft.random.integer(1, size - usual + 1));
    windows.kernel_size.push_back(kernel);
    windows.output_size.push_back(output);
    is_sound =
        is_sound && in_range({kernel}, 1) && in_range({output}, 0) && output + kernel - 1 <= size;
  }
  pooling.windows = windows;
  return is_sound;
}

/// A pooling with its two tensors, which are the call's first.
struct Drawn {
  Drawn(Draft& draft, bool is_mean, bool is_backward) : pooling{.is_mean = is_mean} {
    Random& random = draft.random;
    const auto rule = static_cast<Rule>(random.integer(0, is_mean && !draft.spoils() ? 1 : 2));
    const auto rank =
        static_cast<int>(random.integer(rule == Rule::fractional && !draft.spoils() ? 2 : 1, 3));
    const Dims shape = draft.shape(rank + 1, rank + 2, 1);
    const DType dtype = is_mean ? random.pick(float_types) : random.pick(all_types);
    large = &(is_backward ? draft.output(shape, dtype) : draft.input(shape, dtype));
    const bool fits = has_planes(large->shape, rank);
    const Dims& model = fits ? large->shape : shape;
    const Dims sizes(std::span(model.end() - rank, model.end()));
    is_sound = std::array{draw_strided, draw_adaptive, draw_fractional}[static_cast<int>(rule)](
                   draft, sizes, pooling) &&
               fits;
    pooling.shape = large->shape;
    pooling.dtype = large->dtype;
    // No tensor of a test has so vast a shape, so the call must be refused.
    if (is_sound && room_for(pooling.output_shape()) > 0x1p50) is_sound = false;
    const Dims pooled = is_sound ? pooling.output_shape() : shape;
    small = &(is_backward ? draft.input(pooled, dtype) : draft.output(pooled, dtype));
    if (is_sound) {
      EXPECT_EQ(to_string(pooled_shape(pooling.shape, pooling.windows)), to_string(pooled));
    }
    is_sound =
        is_sound && small->is_like({pooled, large->dtype}) && (!is_mean || is_float(large->dtype));
  }

  bool takes_indices(const Argument& indices) const {
    return indices.is_like({small->shape, DType::int64});
  }

  PoolCase pooling;
  Argument* large;
  Argument* small;
  bool is_sound;
};

/// Terms whose float32 sums cannot overflow.
void fill_terms(Draft& draft, Argument& input) {
  draft.fill(input, [&](std::int64_t count) {
    const int lowest = range_of(input.dtype).lowest;
    return is_float(input.dtype) && draft.random.one_in(5)
               ? draft.random.spread(count, input.dtype, lowest + 8, lowest + 30)
               : draft.random.ordinary(count, input.dtype);
  });
}

void draw_max(Draft& draft) {
  Random& random = draft.random;
  Drawn drawn(draft, false, false);
  PoolCase& pooling = drawn.pooling;
  Argument* const indices =
      random.one_in(4) ? nullptr : &draft.output(drawn.small->shape, DType::int64);
  const bool is_sampled = drawn.is_sound &&
                          std::holds_alternative<FractionalWindows>(pooling.windows) &&
                          !random.one_in(4);
  Argument* const samples =
      is_sampled ? &draft.input(pooling.sample_shape(), random.pick(float_types)) : nullptr;
  const bool is_sound =
      drawn.is_sound && (indices == nullptr || drawn.takes_indices(*indices)) &&
      (!is_sampled || (samples->shape == pooling.sample_shape() && is_float(samples->dtype)));
  const auto call = [=, unsampled = pooling.windows](Views v, Stream stream) {
    Windows windows = unsampled;
    if (is_sampled) std::get<FractionalWindows>(windows).samples = v.back();
    max_pool(v[0], windows, v[1], indices != nullptr ? std::optional(v[2]) : std::nullopt, stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(*drawn.large);
  if (is_sampled) {
    draft.fill(*samples, [&](std::int64_t count) {
      Values values(count);
      for (Bits& value : values)
        value = encode(static_cast<double>(random.integer(0, 30)) / 30, samples->dtype);
      return values;
    });
    samples->bad_values = encode({-0.25, 1.5, NAN}, samples->dtype);
    pooling.samples = samples->values;
    pooling.sample_type = samples->dtype;
  }
  const Maxima maxima = naive_max(pooling, drawn.large->values);
  drawn.small->values = maxima.values;
  if (indices != nullptr) indices->values = maxima.indices;
}

void draw_max_backward(Draft& draft) {
  const Drawn drawn(draft, false, true);
  const auto& [pooling, large, small, is_sound] = drawn;
  Argument& indices = draft.input(small->shape, DType::int64);
  const auto call = [windows = pooling.windows](Views v, Stream stream) {
    max_pool_backward(v[1], v[2], windows, v[0], stream);
  };
  if (!draft.set_call(is_sound && drawn.takes_indices(indices), call)) return;
  large->values.resize(large->count());
  if (small->count() == 0) return;
  fill_terms(draft, *small);
  const Maxima maxima = naive_max(pooling, draft.random.bits(large->count(), large->dtype));
  indices.values = maxima.indices;
  // A window with no tap has no bad index.
  if (std::ranges::count(maxima.sources, -1) == 0)
    indices.bad_values = {encode(-7, DType::int64), Bits{1} << 32};
  large->values = defined_max_gradient(pooling, small->values, maxima);
  EXPECT_TRUE(
      close_to(large->values, naive_max_gradient(pooling, maxima, small->values), large->dtype))
      << to_string(pooling);
}

template <bool Backward>
void draw_mean(Draft& draft) {
  const auto [pooling, large, small, is_sound] = Drawn(draft, true, Backward);
  const auto call = [windows = pooling.windows](Views v, Stream stream) {
    Backward ? avg_pool_backward(v[1], windows, v[0], stream)
             : avg_pool(v[0], windows, v[1], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  Argument& input = Backward ? *small : *large;
  Argument& out = Backward ? *large : *small;
  out.values.resize(out.count());
  if (input.count() == 0) return;
  draft.fill(input, [&](std::int64_t count) { return draft.random.ordinary(count, input.dtype); });
  out.values = (Backward ? defined_mean_gradient : defined_mean)(pooling, input.values);
  EXPECT_TRUE(close_to(
      out.values, (Backward ? naive_mean_gradient : naive_mean)(pooling, input.values), out.dtype))
      << to_string(pooling);
}

template <bool Backward>
void draw_unpool(Draft& draft) {
  Random& random = draft.random;
  const auto usual = static_cast<int>(random.integer(1, 3));
  const Dims shape = draft.shape(usual + 1, usual + 2, 1);
  Dims pooled = shape;
  for (int axis = shape.size() - usual; axis < shape.size(); ++axis)
    pooled[axis] = random.integer(1, shape[axis] + 1);
  const DType dtype = random.pick(all_types);
  Argument& input = draft.input(Backward ? shape : pooled, dtype);
  Argument& indices = draft.input(pooled, DType::int64);
  Argument& out = draft.output(Backward ? pooled : shape, dtype);
  const auto rank = static_cast<int>(draft.number("rank", usual));
  const Argument& large = Backward ? input : out;
  const Argument& small = Backward ? out : input;
  const bool is_sound = has_planes(large.shape, rank) && has_planes(small.shape, rank) &&
                        std::equal(large.shape.begin(), large.shape.end() - rank,
                                   small.shape.begin(), small.shape.end() - rank) &&
                        out.dtype == input.dtype && indices.is_like({small.shape, DType::int64});
  const auto call = [=](Views v, Stream stream) {
    (Backward ? max_unpool_backward : max_unpool)(v[0], v[1], rank, v[2], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  const std::int64_t planes =
      count_of(Dims(std::span(large.shape.begin(), large.shape.end() - rank)));
  const std::int64_t area = large.count() / planes;
  draft.fill(input);
  draft.fill_indices(indices, area);
  out.values.resize(out.count());
  for (std::int64_t i = 0; i < small.count(); ++i) {
    const Bits place = i / (small.count() / planes) * area + indices.values[i];
    out.values[Backward ? i : place] = input.values[Backward ? place : i];
  }
}

}  // namespace

std::vector<Row> pool_rows() {
  return {{"max_pool", draw_max},
          {"max_pool", draw_max_backward},
          {"avg_pool", draw_mean<false>},
          {"avg_pool", draw_mean<true>},
          {"max_unpool", draw_unpool<false>},
          {"max_unpool", draw_unpool<true>}};
}

}  // namespace gridstride::test
