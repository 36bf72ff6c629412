#include "core/operator.hpp"

namespace gridstride::detail {
namespace {

/// Calls `visit(parameter, argument, position)` for each tensor of the list that is present.
template <class Slot, class Visit>
void for_each_tensor(const char* where, const Parameters<TensorParameter>& parameters,
                     std::span<const Slot> slots, Visit visit) {
  for (std::size_t position = 0; position < slots.size(); ++position) {
    const TensorParameter& parameter = parameters[position];
    if (slots[position].view != nullptr) {
      visit(parameter, Argument{parameter.name, *slots[position].view}, position);
    } else if (!parameter.is_optional && !parameter.may_be_scalar) {
      fail<TypeError>(where, "expected ", parameter.name, " to be a tensor, got none");
    }
  }
}

template <class Visit>
void for_each_input(const Arguments& arguments, Visit visit) {
  for_each_tensor(arguments.where, arguments.signature.inputs, arguments.inputs, visit);
}

template <class Visit>
void for_each_output(const Arguments& arguments, Visit visit) {
  for_each_tensor(arguments.where, arguments.signature.outputs, arguments.outputs, visit);
}

/// Each view describes memory that could exist, and all are on one device, which is returned.
Device check_views(const Arguments& arguments) {
  const char* first = nullptr;
  Device device;
  const auto check_one = [&](const TensorParameter& parameter, Argument tensor, std::size_t) {
    const DType dtype = tensor.view.dtype();
    if (dtype > DType::int64) check_types(arguments.where, tensor, parameter.types);
    check_view(arguments.where, tensor.name, tensor.view);
    if (first == nullptr) {
      first = tensor.name;
      device = tensor.view.device();
    } else if (tensor.view.device() != device) {
      fail<ValueError>(arguments.where, "expected ", tensor.name, " on ", device, " like ", first,
                       ", got ", tensor.view.device(), "; move them to one device");
    }
  };
  for_each_input(arguments, check_one);
  for_each_output(arguments, check_one);
  return device;
}

bool allows_alias(const TensorParameter& output, std::string_view input) {
  return std::ranges::any_of(output.aliases,
                             [&](const char* name) { return name != nullptr && name == input; });
}

void check_overlap(const Arguments& arguments) {
  const char* const where = arguments.where;
  for_each_output(arguments, [&](const TensorParameter& parameter, Argument output, std::size_t k) {
    if (!parameter.may_overlap_itself) check_elements_distinct(where, output);
    for_each_input(arguments, [&](const TensorParameter&, Argument input, std::size_t) {
      if (is_same_view(output.view, input.view) && allows_alias(parameter, input.name)) return;
      check_disjoint(where, output, input);
    });
    for_each_tensor(where, arguments.signature.outputs, arguments.outputs.first(k),
                    [&](const TensorParameter&, Argument earlier, std::size_t) {
                      check_disjoint(where, output, earlier);
                    });
  });
}

}  // namespace

Dims Arguments::shape_of_single(const char* name) const {
  const View* const given = find_output(name);
  if (given == nullptr) return {};
  check_single(where, {name, *given});
  return given->shape();
}

Specs infer(const Operator& callee, const Arguments& arguments) {
  for_each_input(arguments, [&](const TensorParameter& parameter, Argument input, std::size_t) {
    check_types(arguments.where, input, parameter.types);
    if (parameter.typed_like == nullptr) return;
    if (const ConstView* const model = arguments.find_input(parameter.typed_like).view) {
      check_same_dtype(arguments.where, input, {parameter.typed_like, *model});
    }
  });
  for (const AttributeParameter& parameter : callee.signature.attributes) {
    if (parameter.kind == AttributeParameter::Kind::choice)
      check_choice(arguments.where, parameter, arguments.get<std::int64_t>(parameter.name));
  }
  return callee.infer(arguments);
}

Device check(const Operator& callee, const Arguments& arguments) {
  const Device device = check_views(arguments);
  const Specs specs = infer(callee, arguments);
  for_each_output(arguments, [&](const TensorParameter&, Argument output, std::size_t k) {
    check_dtype(arguments.where, output, specs.at(k).dtype);
    check_shape(arguments.where, output, specs[k].shape);
  });
  check_overlap(arguments);
  return device;
}

void invoke(const Operator& callee, const Arguments& arguments, Stream stream) {
  const Device device = check(callee, arguments);
  callee.run(Call(arguments.where, device, stream), arguments);
}

void invoke(const Operator& callee, List<Input> inputs, List<Output> outputs,
            List<Attribute> attributes, Stream stream) {
  const Attributes named{callee.signature, attributes};
  const std::string where = callee.name(named);
  invoke(callee, {named, where.c_str(), inputs, outputs}, stream);
}

}  // namespace gridstride::detail
