// pad and its gradient: their arguments, and the filter that they give each axis.
#include <algorithm>

#include "gridstride/kit/detail/bits.hpp"
#include "gridstride/resample.hpp"
#include "ops/resample/operators.hpp"

namespace gridstride {
namespace detail {
namespace {

/// Both are in the order of `PadMode`.
constexpr std::array mode_names{"constant", "reflect", "replicate", "circular"};
constexpr std::array kinds{Filter::constant, Filter::reflect, Filter::replicate, Filter::circular};

/// No tensor is this long, and sums of a few such amounts and sizes do not overflow.
constexpr std::int64_t most_amount = std::int64_t{1} << 60;

void check_axis(const char* where, int axis, const AxisFilter& filter) {
  const std::int64_t after = filter.after();
  const std::int64_t size = filter.input_size;
  const std::int64_t widest = std::max(filter.before, after);
  const std::int64_t kept =
      size + std::min<std::int64_t>(filter.before, 0) + std::min<std::int64_t>(after, 0);
  const auto refuse = [&](const char* expected) {
    fail<ValueError>(where, "expected ", expected, ", got padding (", filter.before, ", ", after,
                     ") for axis ", axis, " of size ", size);
  };
  // Reflection and replication read the whole input, and the others only what cropping leaves.
  const bool crops_first = filter.kind == Filter::constant || filter.kind == Filter::circular;
  if (size < 0 || filter.output_size < 0 || (crops_first && kept < 0))
    refuse("to crop no more than there is");
  if (filter.kind == Filter::reflect && widest >= size)
    refuse("to reflect less than the axis's size");
  if (filter.kind == Filter::replicate && size == 0) refuse("an edge to replicate");
  if (filter.kind == Filter::circular && widest > kept) refuse("to wrap around at most once");
}

/// The filters of the padded axes, outermost first. `shape` is the input's, or else the output's.
Filters filters_of(const char* where, const Dims& shape, bool is_output, Integers amounts,
                   std::int64_t mode) {
  const Filter kind = kinds.at(mode);
  const std::size_t most = kind == Filter::constant ? shape.size() : std::min(shape.size(), 3);
  if (amounts.size() % 2 != 0 || amounts.size() / 2 > most) {
    fail<ValueError>(where, "expected two amounts of padding for each of at most ", most,
                     " axes, got ", amounts.size(), " for shape ", shape, " and mode ",
                     mode_names[mode]);
  }
  for (const std::int64_t amount : amounts) {
    if (amount < -most_amount || amount > most_amount)
      fail<ValueError>(where, "expected amounts of padding within 2^60, got ", amount);
  }
  Filters filters;
  for (auto pair = static_cast<int>(amounts.size() / 2) - 1; pair >= 0; --pair) {
    const int axis = shape.size() - 1 - pair;
    const auto own = amounts.subspan(2 * static_cast<std::size_t>(pair), 2);
    const std::int64_t input_size = shape[axis] - (is_output ? own[0] + own[1] : 0);
    filters.push_back({.kind = kind,
                       .input_size = input_size,
                       .output_size = input_size + own[0] + own[1],
                       .before = own[0]});
    check_axis(where, axis, filters.back());
  }
  return filters;
}

/// The output's shape from the input's, or the reverse.
Dims other_shape(const char* where, const Dims& shape, bool is_output, Integers amounts,
                 std::int64_t mode) {
  checked_count(where, is_output ? "grad_output" : "input", shape);
  const Filters filters = filters_of(where, shape, is_output, amounts, mode);
  Dims other = shape;
  std::ranges::transform(filters, other.end() - filters.size(), [&](const AxisFilter& filter) {
    return is_output ? filter.input_size : filter.output_size;
  });
  checked_count(where, "the result", other);
  return other;
}

template <bool IsGradient>
Specs infer_padding(const Arguments& in, const ConstView& source) {
  return {{other_shape(in.where, source.shape(), IsGradient, in.get<Integers>("pad"),
                       in.get<std::int64_t>("mode")),
           source.dtype()}};
}

template <bool IsGradient>
void run_padding(const Call& call, const Arguments& in, const ConstView& source, std::uint64_t fill,
                 const View& destination) {
  const auto filters = [&] {
    return filters_of(in.where, source.shape(), IsGradient, in.get<Integers>("pad"),
                      in.get<std::int64_t>("mode"));
  };
  if (destination.count() > 0) run_resampling(call, source, filters, IsGradient, fill, destination);
}

struct Pad {
  static constexpr Signature signature{
      .name = "pad",
      .inputs = {tensor("input")},
      .outputs = {tensor("output")},
      .attributes = {attribute::integers("pad"), attribute::choice("mode", mode_names),
                     attribute::scalar("value")}};

  static Specs infer(const Arguments& in) {
    const ConstView& input = in.input("input").view;
    check_scalar(in.where, "value", in.get<Scalar>("value"), input.dtype());
    return infer_padding<false>(in, input);
  }

  static void run(const Call& call, const Arguments& in) {
    const ConstView& input = in.input("input").view;
    const std::uint64_t fill = dispatch(input.dtype(), [&]<class T>(T) -> std::uint64_t {
      const auto value = checked_scalar<T>(in.where, "value", in.get<Scalar>("value"));
      return kit::bit_cast<BitsOf<T>>(kit::narrow<T>(value));
    });
    run_padding<false>(call, in, input, fill, in.output("output"));
  }
};

struct PadBackward {
  static constexpr Signature signature{
      .name = "pad_backward",
      .inputs = {floats("grad_output")},
      .outputs = {tensor("grad_input")},
      .attributes = {attribute::integers("pad"), attribute::choice("mode", mode_names)}};

  static Specs infer(const Arguments& in) {
    return infer_padding<true>(in, in.input("grad_output").view);
  }

  static void run(const Call& call, const Arguments& in) {
    run_padding<true>(call, in, in.input("grad_output").view, 0, in.output("grad_input"));
  }
};

}  // namespace

Operators padding_operators() { return operators_of<Pad, PadBackward>(); }

}  // namespace detail

Dims padded_shape(const Dims& input_shape, const Padding& padding) {
  const auto mode = static_cast<std::int64_t>(padding.mode);
  detail::check_choice("pad", detail::Pad::signature.attributes[1], mode);
  return detail::other_shape("pad", input_shape, false, padding.amounts, mode);
}

void pad(const ConstView& input, const Padding& padding, const View& output, Stream stream) {
  detail::invoke<detail::Pad>(
      {input}, {output},
      {detail::Integers(padding.amounts), static_cast<std::int64_t>(padding.mode), padding.value},
      stream);
}

void pad_backward(const ConstView& grad_output, const Padding& padding, const View& grad_input,
                  Stream stream) {
  detail::invoke<detail::PadBackward>(
      {grad_output}, {grad_input},
      {detail::Integers(padding.amounts), static_cast<std::int64_t>(padding.mode)}, stream);
}

}  // namespace gridstride
