// The rows of resample.hpp. The bits of a sum are those of the one definition of its order, which
// must be close to PyTorch's formulas.
#include <algorithm>
#include <cmath>

#include "contract/table.hpp"
#include "ops/resample/reference.hpp"

namespace gridstride::test {
namespace {

constexpr std::int64_t most_amount = std::int64_t{1} << 60;

/// Some are refused. The others put most outputs far from where their sizes would.
constexpr std::array<double, 14> odd_factors{NAN, INFINITY, -INFINITY, 0,       -2,    1,      0.01,
                                             70,  0x1p-62,  0x1p62,    0x1p-63, 1e300, 5e-324, 3e9};

/// One of the first `count` of an enumeration, or when spoiled any byte.
template <class Mode>
Mode draw_mode(Draft& draft, int count) {
  return static_cast<Mode>(
      static_cast<std::uint8_t>(draft.number("mode", draft.random.integer(0, count - 1))));
}

/// Makes the two tensors, sets the call and computes its result. `is_sound` judges the case with
/// the shapes and the type that the tensors got.
void finish_draft(Draft& draft, ResampleCase resampling, bool (*is_sound)(const ResampleCase&)) {
  Random& random = draft.random;
  Argument& source = draft.input(resampling.source_shape(), resampling.dtype);
  Argument& destination = draft.output(resampling.destination_shape(), resampling.dtype);
  const bool is_backward = resampling.is_backward;
  resampling.input_shape = (is_backward ? destination : source).shape;
  resampling.output_shape = (is_backward ? source : destination).shape;
  const DType dtype = resampling.dtype = source.dtype;
  draft.example.story += to_string(resampling);
  const bool takes_type =
      destination.dtype == dtype && (is_float(dtype) || (resampling.picks() && !is_backward));
  const auto call = [resampling](Views v, Stream stream) { resampling.run(v[0], v[1], stream); };
  if (!draft.set_call(takes_type && is_sound(resampling), call)) return;

  // The formulas know no constant, and only numbers that are far from overflow.
  const bool is_tame = random.one_in(2) && (is_backward || !resampling.picks());
  if (is_tame) {
    draft.fill(source, [&](std::int64_t count) { return random.ordinary(count, dtype); });
  } else {
    draft.fill(source);
  }
  const Values wanted = defined_result(resampling, source.values);
  if (is_tame && source.count() > 0) {
    EXPECT_TRUE(close_to_formulas(resampling, source.values, wanted));
  }
  destination.accepts = [=](const Values& got) { return same_result(resampling, got, wanted); };
}

bool is_sound_resizing(const ResampleCase& resampling) {
  const Resizing& resizing = *resampling.resizing();
  const Dims& input = resampling.input_shape;
  const Dims& output = resampling.output_shape;
  if (input.size() < 3 || input.size() > 5 || output.size() != input.size()) return false;
  for (int axis = 0; axis < input.size(); ++axis) {
    if (axis < 2 ? input[axis] != output[axis] : input[axis] == 0 || output[axis] == 0)
      return false;
  }
  for (const double factor : resizing.scale_factors) {
    if (std::isnan(factor) || factor > 0x1p62 || (factor > 0 && factor < 0x1p-62)) return false;
  }
  const bool has_curve =
      resizing.mode == Interpolation::linear || resizing.mode == Interpolation::cubic;
  return resizing.mode <= Interpolation::area &&
         (has_curve || (!resizing.align_corners && !resizing.antialias)) &&
         (resizing.scale_factors.empty() || std::ssize(resizing.scale_factors) == input.size() - 2);
}

template <bool Backward>
void draw_resizing(Draft& draft) {
  Random& random = draft.random;
  const auto rank = static_cast<int>(random.integer(3, 5));
  Dims input = draft.shape(rank, rank, 2);
  Dims output = input;
  for (int axis = 2; axis < rank; ++axis) {
    const std::int64_t size = input[axis];
    output[axis] = random.pick(std::array{size, (size + 1) / 2, random.integer(1, 3),
                                          random.integer(1, size), size + random.integer(1, 2)});
  }
  if (random.one_in(2)) std::swap(input, output);

  Resizing resizing{.mode = draw_mode<Interpolation>(draft, 5)};
  if (resizing.mode == Interpolation::linear || resizing.mode == Interpolation::cubic ||
      draft.spoils()) {
    resizing.align_corners = random.one_in(3);
    resizing.antialias = random.one_in(2);
  }
  if (random.one_in(3) || draft.spoils()) {
    for (int axis = 2; axis < rank; ++axis) {
      // Any of these gives the output's size when PyTorch rounds down.
      const double usual = static_cast<double>(8 * output[axis] + random.integer(0, 7)) /
                           static_cast<double>(8 * input[axis]);
      resizing.scale_factors.push_back(draft.spoils()   ? random.pick(odd_factors)
                                       : draft.spoils() ? std::ldexp(usual, random.integer(-3, 3))
                                                        : usual);
    }
    if (draft.spoils()) resizing.scale_factors.resize(random.integer(1, 9), 2);
  }
  ResampleCase resampling{input, output, resizing, random.pick(float_types), Backward};
  if (!Backward && resampling.picks()) resampling.dtype = random.pick(all_types);
  finish_draft(draft, resampling, is_sound_resizing);
}

bool is_sound_padding(const ResampleCase& resampling) {
  const Padding& padding = *resampling.padding();
  const int rank = resampling.input_shape.size();
  const std::int64_t count = std::ssize(padding.amounts);
  if (padding.mode > PadMode::circular || resampling.output_shape.size() != rank ||
      count % 2 != 0 || count > 2 * rank || (count > 6 && padding.mode != PadMode::constant) ||
      (!resampling.is_backward && !suits(padding.value, resampling.dtype))) {
    return false;
  }
  for (int k = 0; k < rank; ++k) {
    const std::int64_t size = resampling.input_shape[rank - 1 - k];
    const std::int64_t padded = resampling.output_shape[rank - 1 - k];
    if (2 * k >= count) {
      if (padded != size) return false;
      continue;
    }
    const auto [least, most] = std::minmax(padding.amounts[2 * k], padding.amounts[2 * k + 1]);
    if (least < -most_amount || most > most_amount || padded != size + least + most) return false;
    const std::int64_t kept = std::min({size, size + least, padded});
    // In the order of `PadMode`.
    const std::array fits{kept >= 0, most < size, size != 0, kept >= 0 && most <= kept};
    if (!fits[static_cast<int>(padding.mode)]) return false;
  }
  return true;
}

/// Two amounts that the mode takes for an axis of this size.
std::array<std::int64_t, 2> draw_amounts(PadMode mode, std::int64_t size, Random& random) {
  std::array<std::int64_t, 2> amounts{};
  std::int64_t kept = size;
  for (std::int64_t& amount : amounts) {
    if (random.one_in(5)) kept += amount = -random.integer(0, kept);
  }
  const std::int64_t widest = mode == PadMode::reflect    ? size - 1
                              : mode == PadMode::circular ? kept
                                                          : size + 40;
  for (std::int64_t& amount : amounts) {
    if (amount == 0)
      amount = random.integer(0, random.one_in(5) ? widest : std::min<std::int64_t>(widest, 3));
  }
  return amounts;
}

template <bool Backward>
void draw_padding(Draft& draft) {
  Random& random = draft.random;
  const Dims input = draft.shape(0, max_rank);
  const DType dtype = Backward ? random.pick(float_types) : random.pick(all_types);
  Padding padding{.mode = draw_mode<PadMode>(draft, 4), .value = draft.scalar(dtype)};
  const bool needs_an_edge = padding.mode == PadMode::reflect || padding.mode == PadMode::replicate;
  const int most = padding.mode == PadMode::constant || draft.spoils() ? max_rank : 3;
  const std::int64_t padded = random.one_in(20) ? 0 : random.integer(1, most);
  Dims output = input;
  for (int axis = input.size() - 1; axis >= 0 && axis >= input.size() - padded; --axis) {
    if (input[axis] == 0 && needs_an_edge) {
      if (draft.spoils()) padding.amounts.insert(padding.amounts.end(), {0, 0});
      break;
    }
    auto [before, after] = draw_amounts(padding.mode, input[axis], random);
    before = draft.number("before", before);
    after = draft.number("after", after);
    // A vast amount leaves the size alone if the other side takes it back.
    if (before != INT64_MIN && draft.spoils()) after = -before;
    padding.amounts.insert(padding.amounts.end(), {before, after});
    const __int128_t size = __int128_t{input[axis]} + before + after;
    if (size >= 0 && size < 1L << 40) output[axis] = static_cast<std::int64_t>(size);
  }
  if (draft.spoils()) padding.amounts.resize(random.integer(0, 2 * max_rank + 2));
  const ResampleCase resampling{input, output, padding, dtype, Backward};
  if (room_for(output) <= 0x1p50 && is_sound_padding(resampling)) {
    EXPECT_EQ(to_string(padded_shape(input, padding)), to_string(output));
  }
  finish_draft(draft, resampling, is_sound_padding);
}

}  // namespace

std::vector<Row> resample_rows() {
  return {{"interpolate", draw_resizing<false>},
          {"interpolate_backward", draw_resizing<true>},
          {"pad", draw_padding<false>},
          {"pad_backward", draw_padding<true>}};
}

}  // namespace gridstride::test
