#include "ops/pool/check.hpp"

#include <cmath>
#include <limits>

#include "gridstride/runtime.hpp"
#include "ops/pool/definition.hpp"
#include "ops/pool/layouts.hpp"
#include "ops/pool/run_pass.hpp"

namespace gridstride::test {
namespace {

using detail::PoolPass;
using detail::WinnerFormat;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Ordinary values, with none, some or all of them tied or special. An axis may repeat itself.
Values random_values(const Dims& shape, DType dtype, Random& random) {
  Dims distinct = shape;
  if (random.one_in(6)) distinct[static_cast<int>(random.integer(0, shape.size() - 1))] = 1;
  const Bits lowest = Bits{1} << (8 * size_of(dtype) - 1);
  const std::array<std::vector<double>, 4> palettes{
      {{-0.0, 0.0, -1}, {-0.0}, {-infinity}, {not_a_number, infinity, -infinity, 2, 2, 1, 0}}};
  const Values palette = is_float(dtype)    ? encode(random.pick(palettes), dtype)
                         : random.one_in(2) ? Values{lowest}
                                            : Values{lowest, lowest - 1, lowest - 2, 0};
  Values values = random.ordinary(count_of(distinct), dtype);
  if (const int rarity = random.pick(std::array{0, 0, 0, 0, 1, 2, 40, 1000}); rarity != 0) {
    for (Bits& value : values) value = random.one_in(rarity) ? random.pick(palette) : value;
  }
  return broadcast(values, distinct, shape);
}

void draw_samples(PoolCase& pooling, Random& random) {
  auto* const windows = std::get_if<FractionalWindows>(&pooling.windows);
  if (windows == nullptr || !pooling.samples.empty()) return;
  windows->seed = random.engine()();
  if (random.one_in(4)) return;
  pooling.sample_type = random.pick(float_types);
  const double nearly_one = 1 - std::ldexp(1, -range_of(pooling.sample_type).precision);
  for (std::int64_t i = 0; i < count_of(pooling.sample_shape()); ++i) {
    const double u = random.one_in(4) ? random.pick(std::array{0.0, 1.0, 0.5, nearly_one})
                                      : std::uniform_real_distribution<>()(random.engine());
    pooling.samples.push_back(encode(u, pooling.sample_type));
  }
}

/// Gives a stride of 0 to each axis along which the values repeat.
Layout collapse_repeats(Layout layout, const Values& values) {
  const Dims steps = contiguous_strides(layout.shape);
  for (int axis = 0; axis < steps.size(); ++axis) {
    bool repeats = true;
    for (std::int64_t i = 0; repeats && i < std::ssize(values); ++i)
      repeats = i / steps[axis] % layout.shape[axis] == 0 || values[i] == values[i - steps[axis]];
    if (repeats) layout.strides[axis] = 0;
  }
  return layout;
}

/// One way to make the calls of a case.
class Trial {
 public:
  Trial(const PoolCase& pooling, Arrangement arrangement, Device device, Random& random)
      : pooling_(pooling), arrangement_(arrangement), device_(device), random_(random) {
    set_num_threads(static_cast<int>(random.integer(1, 3)));
    const auto* const fractional = std::get_if<FractionalWindows>(&pooling.windows);
    const bool seeded = fractional != nullptr && pooling.samples.empty();
    cut_axis_ = pooling.is_batched() && random.one_in(2) ? 1 : 0;
    // Seeded samples depend on the numbering of the planes within a call, so such a call is not
    // cut.
    if (!seeded && random.one_in(4)) cut_ = random.integer(0, pooling.shape[cut_axis_]);
  }

  Layout layout(const Dims& shape) {
    const Layout chosen = arrange(shape, pooling_.rank(), arrangement_, random_);
    layouts_.push_back(chosen);
    return chosen;
  }

  Array result(const Dims& shape, DType dtype) { return {layout(shape), dtype, device_}; }

  Array source(const Dims& shape, DType dtype, const Values& values) {
    layout(shape);
    if (arrangement_ == Arrangement::scattered)
      layouts_.back() = collapse_repeats(layouts_.back(), values);
    return {layouts_.back(), dtype, device_, values};
  }

  void run(PoolPass pass, const ConstView& input, const ConstView& output,
           const std::optional<ConstView>& winners = {}) {
    std::optional<Array> samples;
    if (pass == PoolPass::max && !pooling_.samples.empty()) {
      const Dims shape = pooling_.sample_shape();
      samples.emplace(arrangement_ == Arrangement::scattered
                          ? collapse_repeats(random_layout(shape, random_), pooling_.samples)
                          : dense(shape),
                      pooling_.sample_type, device_, pooling_.samples);
    }
    for (const auto& range :
         {std::pair{std::int64_t{0}, cut_}, std::pair{cut_, pooling_.shape[cut_axis_] - cut_}}) {
      if (range.second == 0) continue;
      const auto part = [&](const ConstView& view, int axis) {
        return view.slice(axis, range.first, range.second);
      };
      Windows windows = pooling_.windows;
      if (samples) {
        std::get<FractionalWindows>(windows).samples =
            part(*samples, pooling_.is_batched() ? cut_axis_ : 1);
      }
      run_pass(pass, part(input, cut_axis_), windows, part(output, cut_axis_),
               winners ? std::optional(part(*winners, cut_axis_)) : std::nullopt);
    }
    synchronize(device_);
  }

  /// Describes the trial, for the message of a failure.
  std::string story() const {
    std::string text = "; cut at " + std::to_string(cut_) + " on axis " +
                       std::to_string(cut_axis_) + "; " + std::to_string(num_threads()) +
                       " threads; tensors in the order made:";
    for (const Layout& made : layouts_)
      text += " " + to_string(made.strides) + "+" + std::to_string(made.shift);
    return text;
  }

 private:
  const PoolCase& pooling_;
  Arrangement arrangement_;
  Device device_;
  Random& random_;
  int cut_axis_ = 0;
  std::int64_t cut_ = 0;
  std::vector<Layout> layouts_;
};

const char* name_of(Arrangement arrangement) {
  return std::array{"channels first", "channels last", "scattered"}[static_cast<int>(arrangement)];
}

void check_mean(const PoolCase& pooling, Device device, Random& random) {
  const DType dtype = pooling.dtype;
  const Dims pooled = pooling.output_shape();
  const Values input = random_values(pooling.shape, dtype, random);
  const Values gradient = random_values(pooled, dtype, random);
  const Values means = defined_mean(pooling, input);
  const Values sums = defined_mean_gradient(pooling, gradient);
  ASSERT_TRUE(close_to(means, naive_mean(pooling, input), dtype)) << "the definition";
  ASSERT_TRUE(close_to(sums, naive_mean_gradient(pooling, gradient), dtype)) << "the definition";
  for (const Arrangement arrangement : arrangements) {
    SCOPED_TRACE(name_of(arrangement));
    Trial trial(pooling, arrangement, device, random);
    const Array x = trial.source(pooling.shape, dtype, input);
    const Array y = trial.result(pooled, dtype);
    trial.run(PoolPass::mean, x, y);
    EXPECT_TRUE(same_values(y.read(), means, dtype)) << "forward" << trial.story();
    const Array dy = trial.source(pooled, dtype, gradient);
    const Array dx = trial.result(pooling.shape, dtype);
    trial.run(PoolPass::mean_backward, dx, dy);
    EXPECT_TRUE(same_values(dx.read(), sums, dtype)) << "backward" << trial.story();
  }
}

/// The tensors of a max pooling, as they should be.
struct MaxValues {
  Values input;
  Values gradient;
  Maxima maxima;
  Values offsets;
  Values sums;
  Values selected;
};

void check_max_forward(const PoolCase& pooling, const MaxValues& wanted, WinnerFormat format,
                       Trial& trial, Device device) {
  const Dims pooled = pooling.output_shape();
  const Array x = trial.source(pooling.shape, pooling.dtype, wanted.input);
  const Array y = trial.result(pooled, pooling.dtype);
  if (format == WinnerFormat::indices) {
    const Array indices = trial.result(pooled, DType::int64);
    trial.run(PoolPass::max, x, y, ConstView(indices));
    EXPECT_TRUE(same_values(indices.read(), wanted.maxima.indices, DType::int64))
        << "indices" << trial.story();
  } else if (format == WinnerFormat::offsets) {
    ByteArray offsets(trial.layout(pooled), device);
    trial.run(PoolPass::max, x, y, offsets.view());
    Values got = offsets.read();
    for (std::size_t o = 0; o < got.size(); ++o) got[o] = wanted.maxima.sources[o] < 0 ? 0 : got[o];
    EXPECT_TRUE(same_values(got, wanted.offsets, DType::int64)) << "offsets" << trial.story();
  } else {
    trial.run(PoolPass::max, x, y);
  }
  EXPECT_TRUE(same_values(y.read(), wanted.maxima.values, pooling.dtype))
      << "forward" << trial.story();
}

void check_max_backward(const PoolCase& pooling, const MaxValues& wanted, const ConstView& winners,
                        Trial& trial) {
  const DType dtype = pooling.dtype;
  const Array dy = trial.source(pooling.output_shape(), dtype, wanted.gradient);
  const Array dx = trial.result(pooling.shape, dtype);
  trial.run(PoolPass::max_backward, dx, dy, winners);
  EXPECT_TRUE(same_values(dx.read(), wanted.sums, dtype)) << "backward" << trial.story();
  const Array y = trial.result(pooling.output_shape(), dtype);
  trial.run(PoolPass::max_select, dx, y, winners);
  EXPECT_TRUE(same_values(y.read(), wanted.selected, dtype)) << "select" << trial.story();
}

void check_max(const PoolCase& pooling, Device device, Random& random) {
  const DType dtype = pooling.dtype;
  const Dims pooled = pooling.output_shape();
  MaxValues wanted{random_values(pooling.shape, dtype, random),
                   random_values(pooled, dtype, random)};
  wanted.maxima = naive_max(pooling, wanted.input);
  wanted.offsets = defined_offsets(pooling, wanted.maxima);
  wanted.sums = defined_max_gradient(pooling, wanted.gradient, wanted.maxima);
  for (const std::int64_t source : wanted.maxima.sources)
    wanted.selected.push_back(source < 0 ? 0 : wanted.sums[source]);
  ASSERT_TRUE(
      close_to(wanted.sums, naive_max_gradient(pooling, wanted.maxima, wanted.gradient), dtype))
      << "the definition";
  for (const Arrangement arrangement : arrangements) {
    SCOPED_TRACE(name_of(arrangement));
    {
      SCOPED_TRACE("with indices");
      Trial trial(pooling, arrangement, device, random);
      check_max_forward(pooling, wanted, WinnerFormat::indices, trial, device);
      const Array indices = trial.source(pooled, DType::int64, wanted.maxima.indices);
      check_max_backward(pooling, wanted, indices, trial);
    }
    Trial trial(pooling, arrangement, device, random);
    if (random.one_in(3) || !detail::allows_offsets(pooling.shape, pooling.windows)) {
      SCOPED_TRACE("with no winners");
      check_max_forward(pooling, wanted, WinnerFormat::none, trial, device);
    } else {
      SCOPED_TRACE("with offsets");
      check_max_forward(pooling, wanted, WinnerFormat::offsets, trial, device);
      ByteArray offsets(trial.layout(pooled), device, wanted.offsets);
      check_max_backward(pooling, wanted, offsets.view(), trial);
    }
  }
}

}  // namespace

void check_pooling(PoolCase pooling, Device device, Random& random) {
  draw_samples(pooling, random);
  SCOPED_TRACE(to_string(pooling));
  ASSERT_EQ(to_string(pooled_shape(pooling.shape, pooling.windows)),
            to_string(pooling.output_shape()));
  ASSERT_NO_THROW((pooling.is_mean ? check_mean : check_max)(pooling, device, random));
}

}  // namespace gridstride::test
