// The rows of the per-pixel loss.
#include <algorithm>

#include "contract/table.hpp"
#include "ops/loss/nll_loss.hpp"

namespace gridstride::test {
namespace {

/// The arguments that both passes have. They follow the scores, or their gradient.
struct Classes {
  Classes(Draft& draft, const Dims& shape, DType dtype)
      : target(draft.input(NllLoss{shape}.pixels(), DType::int64)),
        weight(draft.random.one_in(2) ? &draft.input({shape[1]}, dtype) : nullptr),
        ignored(draft.number("ignore_index", draft.random.one_in(2) ? -100 : 1)) {}

  bool fit(const NllLoss& loss) const {
    return is_float(loss.dtype) && loss.shape.size() >= 2 &&
           target.is_like({loss.pixels(), DType::int64}) &&
           (weight == nullptr || weight->is_like({{loss.shape[1]}, loss.dtype}));
  }

  /// Returns the weights.
  Values fill(Draft& draft, std::int64_t count) const {
    draft.fill(target, [&](std::int64_t pixels) {
      Values chosen(pixels);
      for (Bits& own : chosen)
        own = count == 0 || draft.random.one_in(8) ? ignored : draft.random.integer(0, count - 1);
      return chosen;
    });
    for (const std::int64_t bad : std::array<std::int64_t, 4>{-7, INT64_MIN, count, 1L << 40}) {
      if (bad != ignored) target.bad_values.push_back(bad);
    }
    if (weight == nullptr) return {};
    draft.fill(*weight);
    return weight->values;
  }

  Argument& target;
  Argument* weight;
  std::int64_t ignored;
};

std::optional<ConstView> weight_of(Views views, bool is_weighted) {
  return is_weighted ? std::optional<ConstView>(views[2]) : std::nullopt;
}

void draw_loss(Draft& draft) {
  Random& random = draft.random;
  const Dims asked = draft.shape(2, 5);
  const DType dtype = random.pick(float_types);
  const DType result = draft.spoils()     ? random.pick(all_types)
                       : random.one_in(3) ? random.pick(float_types)
                                          : dtype;
  const bool is_mean = random.one_in(2);
  Argument& input = draft.input(asked, dtype);
  const Classes classes(draft, asked, dtype);
  Argument& out = draft.output({}, result);
  Argument& total = draft.output({}, result);

  const NllLoss loss{input.shape, input.dtype, classes.ignored};
  const bool is_sound =
      classes.fit(loss) && is_float(result) && out.is_like({{}, result}) && total.is_like(out);
  const auto call = [=, is_weighted = classes.weight != nullptr](Views v, Stream stream) {
    loss.forward(v[0], v[1], weight_of(v, is_weighted), is_mean, result, v[v.size() - 2], v.back(),
                 stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(input);
  const Values weights = classes.fill(draft, loss.shape[1]);
  const Values wanted =
      loss.expected(input.values, classes.target.values, weights, is_mean, result);
  out.values = {wanted[0]};
  total.values = {wanted[1]};
}

void draw_loss_backward(Draft& draft) {
  Random& random = draft.random;
  const Dims asked = draft.shape(2, 5);
  const DType dtype = random.pick(float_types);
  Argument& gradient = draft.input({}, dtype);
  const Classes classes(draft, asked, dtype);
  Argument& total = draft.input({}, dtype);
  Argument& out = draft.output(asked, dtype);

  NllLoss loss{asked, gradient.dtype, classes.ignored};
  loss.shape[1] = draft.number("classes", asked[1]);
  const bool is_sound = classes.fit(loss) && gradient.count() == 1 && total.count() == 1 &&
                        total.dtype == loss.dtype && out.is_like({loss.shape, loss.dtype});
  const auto call = [=, is_weighted = classes.weight != nullptr](Views v, Stream stream) {
    loss.backward(v[0], v[1], weight_of(v, is_weighted), v[v.size() - 2], v.back(), stream);
  };
  // With no classes there is nothing to write, but every pixel must still be ignored.
  if (!draft.set_call(is_sound, call) && !is_sound) return;
  draft.fill(gradient);
  draft.fill(total);
  if (random.one_in(2)) total.values = {encode(INFINITY, loss.dtype)};
  const Values weights = classes.fill(draft, loss.shape[1]);
  out.values =
      loss.expected_gradient(gradient.values[0], classes.target.values, weights, total.values[0]);
}

}  // namespace

std::vector<Row> loss_rows() {
  return {{"nll_loss", draw_loss}, {"nll_loss_backward", draw_loss_backward}};
}

}  // namespace gridstride::test
