// An operator as an object, and the one way to call it.
//
// An operator is a struct with three static members:
//
//   signature   its arguments, with their element types and the overlaps that they allow
//   infer       the shapes and types of its outputs; it throws if the arguments do not fit
//   run         plans the work and queues it, on arguments that have passed every check
//
// It may also have `name(attributes)`, if messages should call it by more than its signature's
// name.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/checks.hpp"
#include "core/signature.hpp"
#include "gridstride/detail/call.hpp"
#include "gridstride/pool.hpp"

namespace gridstride::detail {

/// An input of a call, or none. Like `Output` and `Attribute`, it refers to the caller's value.
struct Input {
  Input(const ConstView* tensor = nullptr) : view(tensor) {}
  Input(const ConstView& tensor) : view(&tensor) {}
  Input(const std::optional<ConstView>& tensor) : view(tensor ? &*tensor : nullptr) {}
  Input(const Operand& operand) : view(operand.tensor()), scalar(operand.scalar()) {}

  const ConstView* view;
  const Scalar* scalar = nullptr;
};

struct Output {
  Output(const View* tensor = nullptr) : view(tensor) {}
  Output(const View& tensor) : view(&tensor) {}

  const View* view;
};

using Integers = std::span<const std::int64_t>;
using Reals = std::span<const double>;

/// `monostate` is an attribute that was left out.
using Attribute = std::variant<std::monostate, std::int64_t, Integers, Reals, bool, Scalar, DType,
                               const Windows*>;

/// A span that a braced list converts to. Use it only as a function's parameter.
template <class T>
struct List : std::span<const T> {
  using std::span<const T>::span;
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

/// The attributes of one call, by the names in its signature.
struct Attributes {
  const Signature& signature;
  std::span<const Attribute> values;

  /// T is the alternative of `Attribute` that the attribute's kind calls for.
  template <class T>
  const T& get(const char* name) const {
    return std::get<T>(values[signature.attributes.position_of(name)]);
  }
  bool has(const char* name) const {
    return values[signature.attributes.position_of(name)].index() != 0;
  }
};

/// The arguments of one call, by the names in its signature.
struct Arguments : Attributes {
  /// The operator's name in messages.
  const char* where;
  std::span<const Input> inputs;
  /// Empty where a front end asks `infer` which outputs to allocate.
  std::span<const Output> outputs;

  /// For an input that is optional, or may be a scalar.
  const Input& find_input(const char* name) const {
    return inputs[signature.inputs.position_of(name)];
  }
  Argument input(const char* name) const { return {name, *find_input(name).view}; }

  /// Null unless the caller has given it. `infer` needs this only where it allows several shapes.
  const View* find_output(const char* name) const {
    return outputs.empty() ? nullptr : outputs[signature.outputs.position_of(name)].view;
  }
  const View& output(const char* name) const { return *find_output(name); }

  /// The attribute `name` as one of `rank` axes, counted from the front.
  int axis(const char* name, int rank) const {
    return checked_axis(where, name, get<std::int64_t>(name), rank);
  }

  /// The shape of the output `name`, which may be any with one element.
  Dims shape_of_single(const char* name) const;
};

/// The shape and element type of an output.
struct Spec {
  Dims shape;
  DType dtype;
};

using Specs = std::vector<Spec>;

/// An operator's struct as a value, for the table.
struct Operator {
  const Signature& signature;
  /// It may read the inputs' shapes and types, but not their strides or memory.
  Specs (*infer)(const Arguments&);
  void (*run)(const Call&, const Arguments&);
  std::string (*name)(const Attributes&);
};

template <class Definition>
std::string name_of(const Attributes& attributes) {
  if constexpr (requires { Definition::name(attributes); }) {
    return Definition::name(attributes);
  } else {
    return Definition::signature.name;
  }
}

template <class Definition>
inline constexpr Operator operator_of{Definition::signature, Definition::infer, Definition::run,
                                      name_of<Definition>};

/// Checks the inputs' element types and shapes, and says which outputs the call needs.
Specs infer(const Operator& callee, const Arguments& arguments);

/// Every check of a call: views, devices, types, shapes and overlap. Returns the call's device.
Device check(const Operator& callee, const Arguments& arguments);

/// Checks a call, and runs it on `stream`.
void invoke(const Operator& callee, const Arguments& arguments, Stream stream);

void invoke(const Operator& callee, List<Input> inputs, List<Output> outputs,
            List<Attribute> attributes, Stream stream);

template <class Definition>
void invoke(List<Input> inputs, List<Output> outputs, List<Attribute> attributes, Stream stream) {
  invoke(operator_of<Definition>, inputs, outputs, attributes, stream);
}

}  // namespace gridstride::detail
