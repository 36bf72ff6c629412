// The table of operators, and what errors say of themselves.
#include <gtest/gtest.h>

#include <set>

#include "contract/table.hpp"
#include "core/table.hpp"
#include "gridstride/gridstride.hpp"

namespace gridstride::test {
namespace {

TEST(OperatorTable, NamesAreUniqueAndSignaturesNameTheirOwnInputs) {
  std::set<std::string> names;
  for (const detail::Operator* const entry : detail::all_operators()) {
    const detail::Signature& signature = entry->signature;
    EXPECT_TRUE(names.insert(signature.name).second) << signature.name;
    for (const auto* const list : {&signature.inputs, &signature.outputs}) {
      for (const detail::TensorParameter& tensor : *list) {
        for (const char* const name : {tensor.typed_like, tensor.aliases[0], tensor.aliases[1]}) {
          EXPECT_TRUE(name == nullptr ||
                      signature.inputs.position_of(name) < signature.inputs.size())
              << signature.name << " has no input " << name;
        }
      }
    }
  }
  EXPECT_THROW(detail::find_operator("none"), ValueError);
}

TEST(OperatorTable, EveryOperatorHasAContractRow) {
  // The two that only Python calls have no public C++ function for a row to call.
  for (const detail::Operator* const entry : detail::all_operators()) {
    const std::string_view name = entry->signature.name;
    if (name == "index_put" || name == "partial_sums") continue;
    const bool has_row = std::ranges::any_of(all_rows(), [&](const Row& row) {
      // A pooling's rows are named for all of its passes.
      return name == row.name ||
             (name.find("pool") != name.npos && name.find(row.name) != name.npos);
    });
    EXPECT_TRUE(has_row) << name;
  }
}

template <class Call>
Error error_of(Call call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return Error("nothing was thrown");
}

TEST(Errors, CarryTheirOperatorAndTheirCause) {
  std::vector<float> x(3);
  std::vector<float> out(1);
  const Error shape = error_of([&] { copy(x, out); });
  EXPECT_EQ(shape.where(), "copy");
  EXPECT_EQ(shape.what(), "copy: " + std::string(shape.reason()));
  EXPECT_EQ(shape.cause(), Cause::arguments);
  EXPECT_EQ(error_of([&] { gather(x, 1, std::vector{0}, out); }).cause(), Cause::axis);
  EXPECT_EQ(error_of([&] { gather(x, 0, std::vector{3}, out); }).cause(), Cause::data);
  EXPECT_EQ(error_of([&] { Tensor({1}, DType::int32, Device::cuda(4096)); }).cause(),
            Cause::system);
}

}  // namespace
}  // namespace gridstride::test
