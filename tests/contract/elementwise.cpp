// The rows of elementwise.hpp and index.hpp.
#include <algorithm>

#include "contract/table.hpp"
#include "gridstride/index.hpp"
#include "support/arithmetic.hpp"

namespace gridstride::test {
namespace {

bool feeds(const Argument& input, const Argument& out) {
  return input.dtype == out.dtype && broadcasts(input.shape, out.shape);
}

/// Draws an input's values, and returns them in the shape of `out`.
Values operand_of(Draft& draft, Argument& input, Argument& out) {
  draft.fill(input);
  if (input.shape == out.shape && draft.random.one_in(2)) out.may_be = &input;
  return broadcast(input.values, input.shape, out.shape);
}

/// The scalar as an element of an integer type.
Bits whole(const Scalar& scalar, DType dtype) {
  return wrapped(std::get<std::int64_t>(scalar.value()), dtype);
}

void draw_fill(Draft& draft) {
  Argument& out = draft.output(draft.shape(0, max_rank), draft.random.pick(all_types));
  const Scalar value = draft.scalar(out.dtype);
  if (!draft.set_call(suits(value, out.dtype),
                      [=](Views v, Stream stream) { fill(v[0], value, stream); }))
    return;
  const double held =
      out.dtype == DType::float64 ? as_double(value) : static_cast<float>(as_double(value));
  out.values.assign(out.count(),
                    is_float(out.dtype) ? encode(held, out.dtype) : whole(value, out.dtype));
}

void draw_copy(Draft& draft) {
  const Dims shape = draft.shape(0, max_rank);
  const DType dtype = draft.random.pick(all_types);
  Argument& x = draft.input(draft.narrower(shape), dtype);
  Argument& out = draft.output(shape, dtype);
  if (!draft.set_call(feeds(x, out), [](Views v, Stream stream) { copy(v[0], v[1], stream); }))
    return;
  out.accepts = [wanted = operand_of(draft, x, out)](const Values& got) {
    return same_values(got, wanted, DType::int64);  // a NaN keeps its payload too
  };
}

void draw_with_scalar(Draft& draft, Operation operation, Argument& x, Argument& out) {
  const Scalar scalar = draft.scalar(out.dtype);
  const bool is_first = draft.random.one_in(2);
  const auto call = [=](Views v, Stream stream) {
    is_first ? run(operation, scalar, v[0], v[1], 1, stream)
             : run(operation, v[0], scalar, v[1], 1, stream);
  };
  const DType dtype = out.dtype;
  if (!draft.set_call(feeds(x, out) && suits(scalar, dtype), call)) return;
  for (const Bits bits : operand_of(draft, x, out)) {
    if (is_float(dtype)) {
      const std::array pair{decode(bits, dtype), as_double(scalar)};
      out.values.push_back(apply_floats(operation, pair[is_first], pair[!is_first], dtype));
    } else {
      const std::array pair{bits, whole(scalar, dtype)};
      out.values.push_back(wrapped(apply(operation, pair[is_first], pair[!is_first]), dtype));
    }
  }
}

template <Operation Chosen>
void draw_arithmetic(Draft& draft) {
  constexpr bool is_axpy = Chosen == Operation::axpy;
  const Dims shape = draft.shape(0, max_rank);
  const DType dtype = is_axpy ? draft.random.pick(float_types) : draft.random.pick(all_types);
  Argument& a = draft.input(draft.narrower(shape), dtype);
  Argument& out = draft.output(shape, dtype);
  if (!is_axpy && draft.random.one_in(4)) return draw_with_scalar(draft, Chosen, a, out);
  Argument& b = draft.input(draft.narrower(shape), dtype);
  const Scalar alpha = is_axpy ? draft.scalar(dtype) : 1;
  const auto call = [=](Views v, Stream stream) { run(Chosen, v[0], v[2], v[1], alpha, stream); };
  if (!draft.set_call(feeds(a, out) && feeds(b, out) && (!is_axpy || is_float(out.dtype)), call))
    return;
  const Values first = operand_of(draft, a, out);
  out.values = apply_each(Chosen, first, operand_of(draft, b, out), out.dtype, as_double(alpha));
}

DType any_integer_type(Random& random) { return random.one_in(2) ? DType::int32 : DType::int64; }

void draw_divmod(Draft& draft) {
  Random& random = draft.random;
  const Dims shape = draft.shape(0, max_rank);
  const DType dtype = any_integer_type(random);
  Argument& x = draft.input(shape, dtype);
  Argument& quotient = draft.output(shape, dtype);
  Argument& remainder = draft.output(shape, dtype);
  const Bits lowest = Bits{1} << (8 * size_of(dtype) - 1);
  const std::int64_t any =
      signed_value(random.engine()(), dtype) >> random.integer(0, 8 * size_of(dtype) - 2) | 1;
  const std::int64_t divisor =
      draft.number("divisor", random.pick(std::array<std::int64_t, 8>{
                                  1, -1, 3, 41, -64, signed_value(lowest, dtype), any, any}));
  const bool is_sound = !is_float(x.dtype) && quotient.is_like(x) && remainder.is_like(x) &&
                        divisor != 0 && suits(divisor, x.dtype);
  if (!draft.set_call(is_sound,
                      [=](Views v, Stream stream) { divmod(v[0], divisor, v[1], v[2], stream); }))
    return;
  draft.fill(x, [&](std::int64_t count) {
    Values values = random.bits(count, x.dtype);
    for (Bits& value : values) {
      if (random.one_in(4))
        value = wrapped(random.pick(std::array<Bits, 4>{0, 41, lowest, lowest - 1}), x.dtype);
    }
    return values;
  });
  (random.one_in(2) ? quotient : remainder).may_be = &x;
  for (const Bits bits : x.values) {
    const __int128_t value = signed_value(bits, x.dtype);
    const __int128_t rest = (value % divisor + divisor) % divisor;
    quotient.values.push_back(wrapped(static_cast<Bits>((value - rest) / divisor), x.dtype));
    remainder.values.push_back(wrapped(static_cast<Bits>(rest), x.dtype));
  }
}

void draw_unravel_index(Draft& draft) {
  Random& random = draft.random;
  Argument& indices = draft.input(draft.shape(0, max_rank), any_integer_type(random));
  const auto rank = static_cast<int>(random.integer(1, random.one_in(3) ? max_rank : 3));
  const std::int64_t side = std::int64_t{1} << random.pick(std::array{8, 30, 62}) / rank;
  Dims space;
  std::int64_t product = 1;
  bool is_sound = !is_float(indices.dtype);
  for (int axis = 0; axis < rank; ++axis) {
    space.push_back(draft.number("size", random.integer(1, side)));
    const Argument& out = draft.output(indices.shape, DType::int64);
    is_sound = is_sound && out.shape == indices.shape && out.dtype == DType::int64 &&
               space[axis] >= 0 &&
               !__builtin_mul_overflow(product, std::max<std::int64_t>(space[axis], 1), &product);
  }
  // That is bad data whatever the indices hold, which a row cannot say.
  if (std::ranges::count(space, 0) > 0 && indices.count() > 0) throw Unfit();
  if (!draft.set_call(is_sound, [=](Views v, Stream stream) {
        unravel_index(v[0], space, v.subspan(1), stream);
      }))
    return;
  draft.fill_indices(indices, product);
  if (indices.dtype == DType::int64)
    draft.example.arguments[random.integer(1, rank)].may_be = &indices;
  for (Bits rest : indices.values) {
    for (int axis = rank - 1; axis >= 0; rest /= space[axis--])
      draft.example.arguments[axis + 1].values.push_back(rest % space[axis]);
  }
}

}  // namespace

std::vector<Row> elementwise_rows() {
  return {{"fill", draw_fill},
          {"copy", draw_copy},
          {"add", draw_arithmetic<Operation::add>},
          {"subtract", draw_arithmetic<Operation::subtract>},
          {"multiply", draw_arithmetic<Operation::multiply>},
          {"axpy", draw_arithmetic<Operation::axpy>}};
}

std::vector<Row> index_rows() {
  return {{"divmod", draw_divmod}, {"unravel_index", draw_unravel_index}};
}

}  // namespace gridstride::test
