#include "contract/stage.hpp"

#include <algorithm>

namespace gridstride::test {
namespace {

Layout layout_of(const Argument& argument, Style style, bool may_repeat, Random& random) {
  const Dims& shape = argument.shape;
  if (style == Style::dense) return dense(shape);
  if (style == Style::shifted || argument.needs_unit_stride) {
    return dense(shape, static_cast<int>(random.integer(0, 9)));
  }
  if (style == Style::channels_last) {
    Dims order;
    for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
    if (shape.size() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return ordered(shape, order);
  }
  Layout layout = random_layout(shape, random);
  for (int axis = 0; may_repeat && axis < shape.size(); ++axis) {
    if (argument.distinct[axis] != shape[axis]) layout.strides[axis] = 0;
  }
  return layout;
}

}  // namespace

Stage::Stage(const Example& example, Style style, Device device, Random& random)
    : example_(example) {
  const std::deque<Argument>& all = example.arguments;
  const auto overwrites = [&](const Argument& output, const Argument& input) {
    return style == Style::in_place && output.may_be == &input;
  };
  for (const Argument& argument : all) {
    if (style == Style::in_place && argument.may_be != nullptr) {
      arrays_.push_back(nullptr);
      continue;
    }
    const bool is_overwritten = std::ranges::any_of(
        all, [&](const Argument& other) { return overwrites(other, argument); });
    const Layout layout = layout_of(argument, style, !is_overwritten, random);
    arrays_.push_back(argument.is_output
                          ? &owned_.emplace_back(layout, argument.dtype, device)
                          : &owned_.emplace_back(layout, argument.dtype, device, argument.values));
  }
  for (std::size_t i = 0; i < all.size(); ++i) {
    for (std::size_t input = 0; input < all.size(); ++input) {
      if (overwrites(all[i], all[input])) arrays_[i] = arrays_[input];
    }
    views.push_back(arrays_[i]->view());
  }
}

bool Stage::is_written(std::size_t index) const {
  return example_.arguments[index].is_output || std::ranges::count(arrays_, arrays_[index]) > 1;
}

testing::AssertionResult Stage::accepts(std::size_t index, const Values& values) const {
  const Argument& output = example_.arguments[index];
  testing::AssertionResult verdict =
      output.accepts ? output.accepts(values) : same_values(values, output.values, output.dtype);
  if (!verdict) verdict << ", in tensor " << index << " of " << story();
  return verdict;
}

testing::AssertionResult Stage::is_right() const {
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (example_.arguments[i].is_output) {
      if (testing::AssertionResult verdict = accepts(i, arrays_[i]->read()); !verdict)
        return verdict;
    } else if (!is_written(i) && !arrays_[i]->untouched()) {
      return testing::AssertionFailure() << "input " << i << " was written by " << story();
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Stage::is_untouched() const {
  if (std::ranges::all_of(owned_, &Array::untouched)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "memory was written by " << story();
}

void Stage::check_guards() const {
  for (std::size_t i = 0; i < arrays_.size(); ++i) {
    if (is_written(i)) arrays_[i]->read();
    EXPECT_TRUE(is_written(i) || arrays_[i]->untouched()) << "input " << i << " of " << story();
  }
}

std::string Stage::story() const {
  std::string text = example_.story;
  for (std::size_t i = 0; i < views.size(); ++i) {
    const View& view = views[i];
    text += "\n  " + std::string(example_.arguments[i].is_output ? "output " : "input ") +
            to_string(view.dtype()) + " " + to_string(view.shape()) + " by " +
            to_string(view.strides()) + " at " + testing::PrintToString(view.data()) + " on " +
            to_string(view.device());
  }
  return text;
}

}  // namespace gridstride::test
