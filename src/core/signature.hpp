// The description of an operator's arguments. `invoke` checks a call against it, and each front end
// reads from it what to pass.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace gridstride::detail {

/// The element types that a tensor argument may have.
enum class Types : std::uint8_t {
  any,
  floats,
  /// int32 or int64.
  integers,
  int64,
  /// int64, or `byte_dtype`.
  int64_or_bytes,
  /// Any, or bool, or an integer of any size and sign.
  summable,
};

/// An input or an output. Start with `tensor`, `floats` or `indices`, and chain the rest.
struct TensorParameter {
  const char* name = nullptr;
  Types types = Types::any;
  /// The input whose element type this one must share, if any.
  const char* typed_like = nullptr;
  /// The inputs that this output may be the same tensor as, for an in-place call.
  std::array<const char*, 2> aliases = {};
  bool is_optional = false;
  bool is_repeated = false;
  bool may_be_scalar = false;
  bool may_overlap_itself = false;

  constexpr TensorParameter like(const char* input) const {
    TensorParameter changed = *this;
    changed.typed_like = input;
    return changed;
  }

  constexpr TensorParameter may_alias(const char* input, const char* other = nullptr) const {
    TensorParameter changed = *this;
    changed.aliases = {input, other};
    return changed;
  }

  constexpr TensorParameter optional() const {
    TensorParameter changed = *this;
    changed.is_optional = true;
    return changed;
  }

  /// It stands for any number of tensors, and must come last in its list.
  constexpr TensorParameter repeated() const {
    TensorParameter changed = *this;
    changed.is_repeated = true;
    return changed;
  }

  constexpr TensorParameter or_scalar() const {
    TensorParameter changed = *this;
    changed.may_be_scalar = true;
    return changed;
  }

  /// For an output of which the caller knows that the elements written are distinct.
  constexpr TensorParameter overlapping() const {
    TensorParameter changed = *this;
    changed.may_overlap_itself = true;
    return changed;
  }
};

constexpr TensorParameter tensor(const char* name, Types types = Types::any) {
  return {name, types};
}
constexpr TensorParameter floats(const char* name) { return {name, Types::floats}; }
constexpr TensorParameter indices(const char* name) { return {name, Types::integers}; }

/// An argument that is not a tensor.
struct AttributeParameter {
  /// An axis is an integer that a tracer must know. Any other integer may vary between calls.
  enum class Kind : std::uint8_t {
    axis,
    axes,
    integer,
    integers,
    reals,
    flag,
    choice,
    scalar,
    dtype,
    windows
  };

  const char* name = nullptr;
  Kind kind = Kind::integer;
  /// For a choice. C++ passes a position in this list, and Python the name there.
  std::span<const char* const> choices = {};
};

namespace attribute {

using Kind = AttributeParameter::Kind;

constexpr AttributeParameter axis(const char* name) { return {name, Kind::axis}; }
constexpr AttributeParameter axes(const char* name) { return {name, Kind::axes}; }
constexpr AttributeParameter integer(const char* name) { return {name, Kind::integer}; }
constexpr AttributeParameter integers(const char* name) { return {name, Kind::integers}; }
constexpr AttributeParameter reals(const char* name) { return {name, Kind::reals}; }
constexpr AttributeParameter flag(const char* name) { return {name, Kind::flag}; }
constexpr AttributeParameter choice(const char* name, std::span<const char* const> choices) {
  return {name, Kind::choice, choices};
}
constexpr AttributeParameter scalar(const char* name) { return {name, Kind::scalar}; }
constexpr AttributeParameter dtype(const char* name) { return {name, Kind::dtype}; }
constexpr AttributeParameter windows(const char* name) { return {name, Kind::windows}; }

}  // namespace attribute

/// A short list of parameters that can be a constant.
template <class Parameter>
class Parameters {
 public:
  // With a default argument, GCC 11 would not take the second for an initializer-list constructor.
  constexpr Parameters() : Parameters(std::initializer_list<Parameter>()) {}
  constexpr Parameters(std::initializer_list<Parameter> list) : size_(list.size()) {
    std::copy(list.begin(), list.end(), items_.begin());
  }

  constexpr std::size_t size() const { return size_; }
  constexpr const Parameter* begin() const { return items_.data(); }
  constexpr const Parameter* end() const { return items_.data() + size_; }

  /// Whether a call may have so many arguments. For tensors, of which the last may be repeated.
  constexpr bool accepts(std::size_t count) const {
    return count == size_ || (size_ > 0 && items_[size_ - 1].is_repeated && count + 1 >= size_);
  }

  /// The parameter of argument `position`. Those past the end belong to a repeated last one.
  constexpr const Parameter& operator[](std::size_t position) const {
    return items_[std::min(position, size_ - 1)];
  }

  /// `size()` if there is none of that name.
  constexpr std::size_t position_of(const char* name) const {
    std::size_t position = 0;
    // Equal literals usually share an address, so most lookups compare no characters.
    while (position < size_ && name != items_[position].name) ++position;
    if (position < size_) return position;
    for (position = 0; position < size_; ++position) {
      if (std::string_view(name) == items_[position].name) break;
    }
    return position;
  }

 private:
  std::array<Parameter, 8> items_{};
  std::size_t size_;
};

/// All tensors of a call are on one device. An output may not overlap itself or any other tensor,
/// unless its parameter says so.
struct Signature {
  const char* name;
  Parameters<TensorParameter> inputs;
  Parameters<TensorParameter> outputs;
  Parameters<AttributeParameter> attributes;
};

}  // namespace gridstride::detail
