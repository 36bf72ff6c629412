#include "core/overlap.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>

namespace gridstride::detail {
namespace {

/// Decides whether a sum of step[i] * x[i], with each x[i] from 0 to most[i], can equal a target.
class BoundedEquation {
 public:
  void add_term(std::int64_t step, std::int64_t most) {
    if (step == 0 || most == 0) return;
    int at = 0;
    while (at < count_ && terms_[at].step > step) ++at;
    if (at < count_ && terms_[at].step == step) {
      terms_[at].most += most;
      return;
    }
    for (int i = count_++; i > at; --i) terms_[i] = terms_[i - 1];
    terms_[at] = {.step = step, .most = most};
  }

  bool may_equal(std::int64_t target) {
    for (int i = count_ - 1; i >= 0; --i) {
      terms_[i].reach = terms_[i].step * terms_[i].most + terms_[i + 1].reach;
      terms_[i].divisor = std::gcd(terms_[i].step, terms_[i + 1].divisor);
    }
    return search(0, target);
  }

 private:
  struct Unknown {
    std::int64_t step = 0;
    std::int64_t most = 0;
    /// The largest sum, and the greatest common divisor, of this term and the later ones.
    std::int64_t reach = 0;
    std::int64_t divisor = 0;
  };

  bool search(int first, std::int64_t target) {
    const Unknown& term = terms_[first];
    if (target < 0 || target > term.reach) return false;
    if (target == 0 || --budget_ < 0) return true;
    if (target % term.divisor != 0) return false;
    const std::int64_t rest = terms_[first + 1].reach;
    for (std::int64_t x = std::min(term.most, target / term.step);
         x >= 0 && target - x * term.step <= rest; --x) {
      if (search(first + 1, target - x * term.step)) return true;
    }
    return false;
  }

  std::array<Unknown, 2 * max_rank + 2> terms_{};  // largest step first, and an empty one last
  int count_ = 0;
  std::int64_t budget_ = 1 << 22;
};

/// The addresses of a view's lowest and highest elements.
struct Extent {
  __int128_t lowest;
  __int128_t highest;

  explicit Extent(const ConstView& view)
      : lowest(reinterpret_cast<std::uintptr_t>(view.data())), highest(lowest) {
    const int size = size_of(view.dtype());
    for (int axis = 0; axis < view.rank(); ++axis) {
      const std::int64_t reach = view.strides()[axis] * (view.shape()[axis] - 1) * size;
      (reach < 0 ? lowest : highest) += reach;
    }
  }
};

}  // namespace

bool may_overlap(const ConstView& a, const ConstView& b) {
  if (a.count() == 0 || b.count() == 0) return false;
  const Extent in_a(a);
  const Extent in_b(b);
  const int size_a = size_of(a.dtype());
  const int size_b = size_of(b.dtype());
  if (in_a.highest + size_a <= in_b.lowest || in_b.highest + size_b <= in_a.lowest) return false;

  // Count up from a's lowest unit and down from b's highest; they overlap if the two can meet.
  const int unit = std::min(size_a, size_b);
  BoundedEquation equation;
  for (const ConstView* view : {&a, &b}) {
    const int size = size_of(view->dtype());
    for (int axis = 0; axis < view->rank(); ++axis) {
      const std::int64_t most = view->shape()[axis] - 1;
      if (most > 0) equation.add_term(std::abs(view->strides()[axis]) * size, most);
    }
    equation.add_term(unit, size / unit - 1);
  }
  return equation.may_equal(static_cast<std::int64_t>(in_b.highest + size_b - unit - in_a.lowest));
}

bool may_overlap_itself(const ConstView& view) {
  if (view.count() == 0) return false;
  std::array<std::pair<std::int64_t, std::int64_t>, max_rank> axes;  // step and most, ascending
  int rank = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 1) continue;
    axes[rank] = {std::abs(view.strides()[axis]), view.shape()[axis] - 1};
    for (int i = rank++; i > 0 && axes[i] < axes[i - 1]; --i) std::swap(axes[i], axes[i - 1]);
  }
  // Two elements meet if one or more steps along some axis equal a move along the smaller axes.
  std::int64_t reach = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const auto [step, most] = axes[axis];
    if (step <= reach) {
      BoundedEquation equation;
      equation.add_term(step, most - 1);
      for (int i = 0; i < axis; ++i) equation.add_term(axes[i].first, 2 * axes[i].second);
      if (step == 0 || equation.may_equal(reach - step)) return true;
    }
    reach += step * most;
  }
  return false;
}

}  // namespace gridstride::detail
