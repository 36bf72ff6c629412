#include "contract/example.hpp"

#include <algorithm>
#include <cmath>

#include "support/terms.hpp"

namespace gridstride::test {
namespace {

constexpr std::array<std::int64_t, 13> absurd_numbers{0,
                                                      -1,
                                                      1,
                                                      -7,
                                                      INT32_MAX,
                                                      INT32_MIN,
                                                      1L << 31,
                                                      (1L << 32) + 1,
                                                      1L << 56,
                                                      (1L << 56) + 1,
                                                      INT64_MAX - 4,
                                                      INT64_MAX,
                                                      INT64_MIN};

Dims spoiled_shape(const Dims& shape, Random& random) {
  std::vector<std::int64_t> sizes(shape.begin(), shape.end());
  const auto at = sizes.begin() + random.integer(0, std::max(shape.size() - 1, 0));
  if (sizes.empty() || (sizes.size() < max_rank && random.one_in(4))) {
    sizes.insert(at, random.integer(0, 2));
  } else if (random.one_in(4)) {
    sizes.erase(at);
  } else {
    *at = random.pick(std::array<std::int64_t, 4>{0, 1, *at + 1, std::abs(*at - 1)});
  }
  return Dims(sizes);
}

}  // namespace

Dims Draft::shape(int least, int most, int emptiable) {
  const bool is_empty = recipe_.is_empty || (recipe_.spoiled > 0 && random.one_in(20));
  const int lowest = std::max(least, is_empty || recipe_.is_full ? 1 : 0);
  std::vector<std::int64_t> sizes(
      random.integer(lowest, random.one_in(3) ? most : std::clamp(3, lowest, most)));
  std::int64_t room = recipe_.is_full ? recipe_.size : random.integer(1, recipe_.size);
  for (auto left = std::ssize(sizes); left > 0; --left) {
    const double share = std::pow(static_cast<double>(room), 1.6 / static_cast<double>(left));
    std::int64_t size = left == 1 ? room : random.integer(1, static_cast<std::int64_t>(share));
    if (size > 8 && random.one_in(2)) size -= size % 8;  // whole packs
    room /= sizes[left - 1] = size;
  }
  std::ranges::shuffle(sizes, random.engine());
  if (is_empty) {
    // An empty tensor costs no memory, however long its other axes are.
    if (spoils()) sizes[random.integer(0, std::ssize(sizes) - 1)] = (1L << 32) + 5;
    sizes[random.integer(0, std::min<std::int64_t>(emptiable, std::ssize(sizes)) - 1)] = 0;
  }
  return Dims(sizes);
}

Dims Draft::narrower(const Dims& shape) {
  if (!random.one_in(3)) return shape;
  Dims part;
  for (auto axis = static_cast<int>(random.integer(0, 1)); axis < shape.size(); ++axis)
    part.push_back(random.one_in(2) ? 1 : shape[axis]);
  return part;
}

std::int64_t Draft::number(const char* name, std::int64_t usual) {
  const std::int64_t chosen = !spoils()          ? usual
                              : random.one_in(2) ? random.pick(absurd_numbers)
                                                 : usual ^ random.integer(1, 3);
  example.story.append(name).append(" ").append(std::to_string(chosen)).append(", ");
  return chosen;
}

int Draft::axis(int rank) {
  return static_cast<int>(number("axis", random.integer(-rank, std::max(rank - 1, 0))));
}

Scalar Draft::scalar(DType dtype) {
  if (is_float(dtype) == spoils()) return number("scalar", random.integer(-3, 3));
  const double value = random.pick(std::array<double, 10>{1, -0.3, 0.1, -0.0, 70000.5, 0x1.cp-149,
                                                          1 + 0x1p-30, -1e300, INFINITY, NAN});
  example.story += "scalar " + testing::PrintToString(value) + ", ";
  return value;
}

Argument& Draft::argument(Dims shape, DType dtype, bool is_output) {
  if (spoils()) shape = spoiled_shape(shape, random);
  if (spoils()) dtype = random.pick(all_types);
  const bool is_empty = std::ranges::count(shape, 0) > 0;
  if (room_for(shape) > (is_empty ? 0x1p50 : 8.0 * static_cast<double>(recipe_.size + 100)))
    throw Unfit();
  return example.arguments.emplace_back(Argument{shape, dtype, is_output});
}

bool Draft::set_call(bool is_sound, std::function<void(Views, Stream)> call) {
  example.call = std::move(call);
  example.is_refused = !is_sound;
  return is_sound && std::ranges::any_of(example.arguments, [](const Argument& argument) {
           return argument.is_output && argument.count() > 0;
         });
}

void Draft::fill(Argument& input, const std::function<Values(std::int64_t)>& make) {
  if (input.count() == 0) return;
  if (random.one_in(5)) {
    for (std::int64_t& size : input.distinct) size = random.one_in(2) ? 1 : size;
  }
  input.values = broadcast(make(count_of(input.distinct)), input.distinct, input.shape);
}

void Draft::fill(Argument& input) {
  fill(input, [&](std::int64_t count) {
    const Range range = range_of(input.dtype);
    if (!is_float(input.dtype) || random.one_in(6)) return random.bits(count, input.dtype);
    if (random.one_in(5)) {  // subnormals, and the numbers just above them
      return random.spread(count, input.dtype, range.lowest, range.lowest + range.precision + 2);
    }
    return make_terms(random.one_in(2) ? Data::ordinary : random.pick(all_data), count, input.dtype,
                      random);
  });
}

void Draft::fill_indices(Argument& input, std::int64_t limit) {
  const bool is_wide = input.dtype == DType::int64;
  const std::int64_t last = is_wide ? limit - 1 : std::min<std::int64_t>(limit - 1, INT32_MAX);
  const std::int64_t first = random.one_in(4) ? std::max<std::int64_t>(last - 1, 0) : 0;
  fill(input, [&](std::int64_t count) {
    Values indices(count);
    for (Bits& index : indices) index = random.integer(first, last);
    return indices;
  });
  input.bad_values = {encode(-7, input.dtype), encode(is_wide ? -0x1p63 : -0x1p31, input.dtype)};
  if (is_wide || limit <= INT32_MAX) input.bad_values.push_back(limit);
  if (is_wide && limit <= 1L << 32) input.bad_values.push_back(1L << 32);
}

double room_for(const Dims& shape) {
  double count = 1;
  for (const std::int64_t size : shape)
    count *= static_cast<double>(std::max<std::int64_t>(size, 1));
  return count;
}

bool suits(const Scalar& scalar, DType dtype) {
  const auto* const whole = std::get_if<std::int64_t>(&scalar.value());
  if (is_float(dtype)) return true;
  return whole != nullptr && (dtype == DType::int64 || std::in_range<std::int32_t>(*whole));
}

double as_double(const Scalar& scalar) {
  return std::visit([](auto value) { return static_cast<double>(value); }, scalar.value());
}

bool broadcasts(const Dims& from, const Dims& to) {
  const int extra = to.size() - from.size();
  for (int axis = 0; extra >= 0 && axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != to[axis + extra]) return false;
  }
  return extra >= 0;
}

bool normalise(int& axis, int rank) {
  if (axis < -rank || axis >= rank) return false;
  axis = (axis + rank) % rank;
  return true;
}

}  // namespace gridstride::test
