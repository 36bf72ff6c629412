// The rows of reduce.hpp, partial_sum.hpp and scatter.hpp.
#include <algorithm>

#include "contract/table.hpp"
#include "gridstride/reduce.hpp"
#include "gridstride/scatter.hpp"
#include "ops/scatter/embedding.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

using enum Statistic;

DType any_type(Statistic statistic, Random& random) {
  return statistic == sum ? random.pick(all_types) : random.pick(float_types);
}

/// Unlike a partial sum, the operator `mean` takes integers.
DType terms_type(Statistic statistic, Random& random) {
  return any_type(statistic == mean ? sum : statistic, random);
}

DType result_type(DType dtype, Random& random, Statistic statistic = sum) {
  if (statistic == mean && !is_float(dtype)) return random.pick(float_types);
  return !is_float(dtype) ? DType::int64 : random.one_in(3) ? random.pick(float_types) : dtype;
}

bool gives(DType dtype, Statistic statistic, DType result) {
  if (statistic == mean) return is_float(result);
  return is_float(dtype) ? is_float(result) : statistic == sum && result == DType::int64;
}

Bits exact_total(const Argument& a, const Argument* b, Statistic statistic, DType result) {
  return exact_along(a.values, b != nullptr ? &b->values : nullptr, {a.count()}, {0}, a.dtype,
                     statistic, result)[0];
}

void draw_dot(Draft& draft) {
  const Dims shape = draft.shape(1, 1);
  const DType dtype = any_type(sum, draft.random);
  Argument& a = draft.input(shape, dtype);
  Argument& b = draft.input(shape, dtype);
  Argument& out = draft.output({}, result_type(dtype, draft.random));
  const bool is_sound =
      a.shape.size() == 1 && b.is_like(a) && out.count() == 1 && gives(a.dtype, sum, out.dtype);
  if (!draft.set_call(is_sound, [](Views v, Stream stream) { dot(v[0], v[1], v[2], stream); }))
    return;
  draft.fill(a);
  draft.fill(b);
  out.values = {exact_total(a, &b, sum, out.dtype)};
}

Dims without(const Dims& dims, int axis) {
  Dims rest;
  for (int i = 0; i < dims.size(); ++i) {
    if (i != axis) rest.push_back(dims[i]);
  }
  return rest;
}

/// What two shapes broadcast to, if they do.
Dims widest(const Dims& a, const Dims& b) {
  Dims shape = a.size() >= b.size() ? a : b;
  const Dims& other = a.size() >= b.size() ? b : a;
  for (int back = 1; back <= other.size(); ++back) {
    if (shape[shape.size() - back] == 1) shape[shape.size() - back] = other[other.size() - back];
  }
  return shape;
}

void draw_vecdot(Draft& draft) {
  Random& random = draft.random;
  std::array<Dims, 2> shapes;
  shapes.fill(draft.shape(1, max_rank));
  const int rank = shapes[0].size();
  const int axis = draft.axis(rank);
  int own = axis;
  normalise(own, rank);
  const Dims kept = without(shapes[0], own);
  Dims& narrow = shapes[random.integer(0, 1)];
  for (int i = 0; i < rank; ++i) narrow[i] = i != own && random.one_in(4) ? 1 : narrow[i];
  if (axis < 0 && own > 0 && random.one_in(4)) narrow = without(narrow, 0);
  const DType dtype = any_type(sum, random);
  Argument& a = draft.input(shapes[0], dtype);
  Argument& b = draft.input(shapes[1], dtype);
  Argument& out = draft.output(kept, result_type(dtype, random));

  int of_a = axis;
  int of_b = axis;
  const bool has_axis = normalise(of_a, a.shape.size()) && normalise(of_b, b.shape.size());
  const Dims rest_a = without(a.shape, of_a);
  const Dims rest_b = without(b.shape, of_b);
  const bool is_sound = has_axis && a.shape[of_a] == b.shape[of_b] && a.dtype == b.dtype &&
                        out.shape == widest(rest_a, rest_b) && broadcasts(rest_a, out.shape) &&
                        broadcasts(rest_b, out.shape) && gives(a.dtype, sum, out.dtype);
  if (!draft.set_call(is_sound,
                      [=](Views v, Stream stream) { vecdot(v[0], v[1], axis, v[2], stream); }))
    return;
  Dims whole = out.shape;
  whole.push_back(a.shape[of_a]);
  const auto lined_up = [&](Argument& operand, int along) {
    Values values;
    if (operand.count() == 0) return values;
    draft.fill(operand);
    const TermPlaces places(operand.shape, {along});
    for (const std::int64_t first : places.firsts) {
      for (const std::int64_t step : places.steps) values.push_back(operand.values[first + step]);
    }
    Dims shape = places.out_shape;
    shape.push_back(operand.shape[along]);
    return broadcast(values, shape, whole);
  };
  const Values first = lined_up(a, of_a);
  const Values second = lined_up(b, of_b);
  out.values = exact_along(first, &second, whole, {-1}, a.dtype, sum, out.dtype);
}

/// The shape of sums along `axes`, without them or with each of size 1. None for bad axes.
std::optional<Dims> summed_shape(const Dims& shape, const Dims& axes, bool keeps) {
  Dims result;
  std::int64_t found = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const bool is_summed = std::ranges::any_of(
        axes, [&](std::int64_t given) { return given == axis || given == axis - shape.size(); });
    found += is_summed ? 1 : 0;
    if (keeps || !is_summed) result.push_back(is_summed ? 1 : shape[axis]);
  }
  return found == axes.size() ? std::optional(result) : std::nullopt;
}

template <Statistic Chosen, void (*Reduce)(const ConstView&, const View&, Stream)>
void draw_whole(Draft& draft) {
  Argument& x = draft.input(draft.shape(0, max_rank), terms_type(Chosen, draft.random));
  Argument& out = draft.output({}, result_type(x.dtype, draft.random, Chosen));
  const bool is_sound = out.count() == 1 && gives(x.dtype, Chosen, out.dtype);
  if (!draft.set_call(is_sound, [](Views v, Stream stream) { Reduce(v[0], v[1], stream); })) return;
  draft.fill(x);
  out.values = {exact_total(x, Chosen == norm ? &x : nullptr, Chosen, out.dtype)};
}

template <Statistic Chosen, void (*Reduce)(const ConstView&, const Dims&, const View&, Stream)>
void draw_along(Draft& draft) {
  Random& random = draft.random;
  Argument& x = draft.input(draft.shape(0, max_rank), terms_type(Chosen, random));
  Dims axes;
  for (int axis = 0; axis < x.shape.size(); ++axis) {
    if (random.one_in(2))
      axes.push_back(draft.number("axis", axis - (random.one_in(2) ? x.shape.size() : 0)));
  }
  std::ranges::shuffle(axes, random.engine());
  Argument& out = draft.output(summed_shape(x.shape, axes, random.one_in(2)).value_or(Dims{}),
                               result_type(x.dtype, random, Chosen));
  const bool fits = out.shape == summed_shape(x.shape, axes, true) ||
                    out.shape == summed_shape(x.shape, axes, false);
  const auto call = [=](Views v, Stream stream) { Reduce(v[0], axes, v[1], stream); };
  if (!draft.set_call(fits && gives(x.dtype, Chosen, out.dtype), call)) return;
  draft.fill(x);
  out.values = exact_along(x.values, Chosen == norm ? &x.values : nullptr, x.shape, axes, x.dtype,
                           Chosen, out.dtype);
}

bool is_partial(Argument& partial) {
  partial.needs_unit_stride = true;
  return partial.is_like({{partial_sum_words}, DType::int64});
}

bool is_flag(const Argument& undecided) {
  return undecided.count() == 1 && undecided.dtype == DType::int32;
}

enum class Making : std::uint8_t { exact, bounds, refined };

/// The words of a partial sum are not specified, so it is judged by what it rounds to.
template <Making Chosen>
void draw_partial(Draft& draft) {
  Random& random = draft.random;
  Argument& partial = draft.output({partial_sum_words}, DType::int64);
  Argument& a = draft.input(draft.shape(0, max_rank), any_type(sum, random));
  Argument* const b = random.one_in(2) ? &draft.input(a.shape, a.dtype) : nullptr;
  Argument* const undecided = Chosen == Making::refined ? &draft.input({}, DType::int32) : nullptr;
  const DType result = result_type(a.dtype, random);
  const bool is_sound = is_partial(partial) && (b == nullptr || b->is_like(a)) &&
                        (undecided == nullptr || is_flag(*undecided));
  const auto call = [result, two = b != nullptr](Views v, Stream stream) {
    const Terms terms = two ? Terms{v[1], v[2]} : Terms{v[1]};
    if (Chosen == Making::exact) partial_sum(terms, v[0], stream);
    if (Chosen == Making::bounds) bound_sum(terms, result, v[0], stream);
    if (Chosen == Making::refined) refine_sum(terms, v.back(), v[0], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(a);
  if (b != nullptr) draft.fill(*b);
  const bool is_skipped = undecided != nullptr && random.one_in(3);
  if (undecided != nullptr) undecided->values = {is_skipped ? 0U : 1U};
  partial.accepts = [=, wanted = exact_total(a, b, sum, result)](const Values& words) {
    Bits got = 0;
    std::int32_t is_undecided = 0;
    try_round_sum(ConstView(words.data(), DType::int64, {partial_sum_words}, {1}), sum,
                  View(&got, result, {}, {}), View(&is_undecided, {}));
    if (Chosen != Making::bounds && (is_undecided != 0) != is_skipped) {
      return testing::AssertionFailure() << "undecided is " << is_undecided;
    }
    return is_undecided != 0 ? testing::AssertionSuccess() : same_values({got}, {wanted}, result);
  };
}

template <bool Tries>
void draw_round(Draft& draft) {
  Random& random = draft.random;
  const auto statistic = static_cast<Statistic>(draft.number("statistic", random.integer(0, 2)));
  Argument& partial = draft.input({partial_sum_words}, DType::int64);
  Argument& out = draft.output({}, result_type(any_type(statistic, random), random));
  Argument* const undecided = Tries ? &draft.output({}, DType::int32) : nullptr;
  const bool is_sound = is_partial(partial) && statistic <= norm && out.count() == 1 &&
                        gives(out.dtype, statistic, out.dtype) && (!Tries || is_flag(*undecided));
  const auto call = [=](Views v, Stream stream) {
    Tries ? try_round_sum(v[0], statistic, v[1], v[2], stream)
          : round_sum(v[0], statistic, v[1], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  Argument x{{random.integer(0, 9)}, out.dtype};
  draft.fill(x);
  const Array terms(dense(x.shape), x.dtype, Device::cpu(), x.values);
  PartialSum words;
  partial_sum(statistic == norm ? Terms{terms, ConstView(terms)} : Terms{terms}, words);
  partial.values.assign(words.begin(), words.end());
  out.values = {exact_total(x, statistic == norm ? &x : nullptr, statistic, out.dtype)};
  if (Tries) undecided->values = {0};
}

template <bool ByRows>
void draw_scatter(Draft& draft) {
  Random& random = draft.random;
  const Dims asked = draft.shape(0, max_rank);
  const int axis = draft.axis(with_an_axis(asked).size());
  const DType dtype = random.pick(all_types);
  Dims into = asked;
  Dims from = asked;
  Dims rows = random.one_in(8) && asked.empty() ? Dims{} : Dims{1};
  if (int own = axis; normalise(own, asked.size())) {
    rows = {asked[own]};
    into[own] = random.integer(1, random.one_in(2) ? 4 : 2 * asked[own] + 1);
    for (int i = 0; !ByRows && i < asked.size(); ++i) {
      into[i] += random.one_in(5) ? 1 : 0;
      from[i] += random.one_in(5) ? 1 : 0;
    }
  }
  Argument& input = draft.input(into, dtype);
  Argument& index =
      draft.input(ByRows ? rows : asked, random.one_in(2) ? DType::int32 : DType::int64);
  Argument& source = draft.input(from, dtype);
  Argument& out = draft.output(into, dtype);
  const Scalar alpha = ByRows && random.one_in(2) ? draft.scalar(dtype) : 1;

  const Dims target = with_an_axis(input.shape);
  const Dims terms = with_an_axis(source.shape);
  const Dims stored = with_an_axis(index.shape);
  const Dims used = ByRows ? terms : stored;
  int along = axis;
  bool is_sound = normalise(along, target.size()) && out.is_like(input) &&
                  source.dtype == input.dtype && !is_float(index.dtype) &&
                  suits(alpha, input.dtype) && (!ByRows || stored.size() == 1);
  // As in PyTorch, scatter_add takes an empty index of any shape.
  if (is_sound && (ByRows || index.count() > 0)) {
    is_sound = terms.size() == target.size() && used.size() == target.size() &&
               (target[along] > 0 || count_of(used) == 0);
    for (int i = 0; is_sound && i < target.size(); ++i) {
      is_sound = ByRows ? terms[i] == (i == along ? stored[0] : target[i])
                        : used[i] <= terms[i] && (i == along || used[i] <= target[i]);
    }
  }
  const auto call = [=](Views v, Stream stream) {
    ByRows ? index_add(v[0], axis, v[1], v[2], alpha, v[3], stream)
           : scatter_add(v[0], axis, v[1], v[2], v[3], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(input);
  out.may_be = &input;
  out.values = input.values;
  if (count_of(used) == 0) return;
  draft.fill_indices(index, target[along]);
  draft.fill(source);
  Dims spread = used;
  for (int i = 0; ByRows && i < used.size(); ++i) spread[i] = i == along ? used[i] : 1;
  Values added;
  for (const std::int64_t offset : offsets_of(used, dense(terms).strides))
    added.push_back(source.values[offset]);
  out.values = exact_scatter(
      input.values, destinations_of(broadcast(index.values, spread, used), used, along, target),
      added, alpha, input.dtype);
}

void draw_embedding_backward(Draft& draft) {
  Random& random = draft.random;
  const Dims asked = draft.shape(2, 2);
  const std::int64_t rows = random.integer(1, random.one_in(2) ? 4 : 2 * asked[0] + 1);
  const Embedding embedding{draft.number("count", rows),
                            draft.number("padding", random.integer(-rows, rows)), random.one_in(2)};
  const DType dtype = random.pick(float_types);
  Argument& gradient = draft.input(asked, dtype);
  Argument& index = draft.input({asked[0]}, random.one_in(2) ? DType::int32 : DType::int64);
  Argument& out = draft.output({rows, asked[1]}, dtype);
  const bool is_sound = is_float(gradient.dtype) && gradient.shape.size() == 2 &&
                        !is_float(index.dtype) && index.shape == Dims{gradient.shape[0]} &&
                        out.is_like({{embedding.count, gradient.shape[1]}, gradient.dtype}) &&
                        (embedding.count > 0 || gradient.count() == 0);
  const auto call = [=](Views v, Stream stream) { embedding.backward(v[0], v[1], v[2], stream); };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(gradient);
  draft.fill_indices(index, embedding.count);
  out.values = embedding.expected(gradient.values, index.values, out.shape[1], out.dtype);
}

}  // namespace

std::vector<Row> reduce_rows() {
  return {{"dot", draw_dot},
          {"vecdot", draw_vecdot},
          {"sum", draw_whole<sum, gridstride::sum>},
          {"sum", draw_along<sum, gridstride::sum>},
          {"mean", draw_whole<mean, gridstride::mean>},
          {"mean", draw_along<mean, gridstride::mean>},
          {"norm", draw_whole<norm, gridstride::norm>},
          {"norm", draw_along<norm, gridstride::norm>},
          {"partial_sum", draw_partial<Making::exact>},
          {"bound_sum", draw_partial<Making::bounds>},
          {"refine_sum", draw_partial<Making::refined>},
          {"round_sum", draw_round<false>},
          {"try_round_sum", draw_round<true>}};
}

std::vector<Row> scatter_rows() {
  return {{"index_add", draw_scatter<true>},
          {"scatter_add", draw_scatter<false>},
          {"embedding_backward", draw_embedding_backward}};
}

}  // namespace gridstride::test
