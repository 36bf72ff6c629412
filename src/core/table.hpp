// The table of all operators, which each front end loops over.
#pragma once

#include <string_view>
#include <vector>

#include "core/operator.hpp"

namespace gridstride::detail {

using Operators = std::vector<const Operator*>;

template <class... Definitions>
Operators operators_of() {
  return {&operator_of<Definitions>...};
}

// Each part of the table stands below the definitions of its operators.
Operators elementwise_operators();
Operators gather_operators();
Operators grid_sample_operators();
Operators index_operators();
Operators loss_operators();
Operators padding_operators();
Operators partial_sum_operators();
Operators pool_operators();
Operators reduce_operators();
Operators resizing_operators();
Operators roi_align_operators();
Operators scatter_operators();
Operators sparse_operators();

inline Operators all_operators() {
  Operators all;
  for (const auto family :
       {elementwise_operators, gather_operators, grid_sample_operators, index_operators,
        loss_operators, padding_operators, partial_sum_operators, pool_operators, reduce_operators,
        resizing_operators, roi_align_operators, scatter_operators, sparse_operators}) {
    for (const Operator* const entry : family()) all.push_back(entry);
  }
  return all;
}

/// Throws `ValueError` if no operator has this name.
inline const Operator& find_operator(std::string_view name) {
  static const auto* const table = new Operators(all_operators());  // a thread may outlive `main`
  for (const Operator* const entry : *table) {
    if (entry->signature.name == name) return *entry;
  }
  fail<ValueError>("find_operator", "expected the name of an operator, got ", name);
}

}  // namespace gridstride::detail
