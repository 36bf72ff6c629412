// An example's tensors, laid out in guarded and poisoned memory on a device.
#pragma once

#include "contract/example.hpp"

namespace gridstride::test {

enum class Style : std::uint8_t {
  dense,
  /// Dense, each off its alignment by another amount.
  shifted,
  /// Dense, with axis 1 innermost.
  channels_last,
  /// Permuted, padded, stepped, reversed and repeated, each in its own way.
  scattered,
  /// Scattered, and in place wherever the operator allows that.
  in_place,
};

inline constexpr std::array all_styles{Style::dense, Style::shifted, Style::channels_last,
                                       Style::scattered, Style::in_place};

class Stage {
 public:
  /// The example must outlive it.
  Stage(const Example& example, Style style, Device device, Random& random);

  void run(Stream stream = {}) const { example_.call(views, stream); }

  /// Whether the outputs are right, and nothing else has changed.
  testing::AssertionResult is_right() const;

  /// Whether no byte has changed.
  testing::AssertionResult is_untouched() const;

  /// Fails the test if memory that is no output's element has changed.
  void check_guards() const;

  /// Whether `values` are right for argument `index`, which is an output.
  testing::AssertionResult accepts(std::size_t index, const Values& values) const;

  Array& array(std::size_t index) const { return *arrays_[index]; }
  const Example& example() const { return example_; }

  /// What a failure needs to be understood.
  std::string story() const;

  /// What `run` passes.
  std::vector<View> views;

 private:
  bool is_written(std::size_t index) const;

  const Example& example_;
  std::deque<Array> owned_;
  std::vector<Array*> arrays_;
};

}  // namespace gridstride::test
