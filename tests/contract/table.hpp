// Every public operator. A new one gets the contract's tests and the fuzzer from a row here.
#pragma once

#include <vector>

#include "contract/example.hpp"

namespace gridstride::test {

struct Row {
  /// Each of the operator's error messages starts with a name that holds this.
  const char* name;
  /// Draws the arguments, says whether they are sound, and computes the outputs naively.
  void (*draw)(Draft&);
};

std::vector<Row> elementwise_rows();
std::vector<Row> index_rows();
std::vector<Row> reduce_rows();
std::vector<Row> scatter_rows();
std::vector<Row> gather_rows();
std::vector<Row> loss_rows();
std::vector<Row> pool_rows();
std::vector<Row> resample_rows();
std::vector<Row> sample_rows();

inline std::vector<Row> all_rows() {
  std::vector<Row> rows;
  for (const auto family : {elementwise_rows, index_rows, reduce_rows, scatter_rows, gather_rows,
                            loss_rows, pool_rows, resample_rows, sample_rows}) {
    for (const Row& row : family()) rows.push_back(row);
  }
  return rows;
}

inline Example draw_example(const Row& row, const Recipe& recipe, Random& random) {
  for (;;) {
    try {
      Draft draft(recipe, random);
      row.draw(draft);
      draft.example.story.insert(0, std::string(row.name) + ": ");
      return std::move(draft.example);
    } catch (const Unfit&) {
      continue;
    }
  }
}

}  // namespace gridstride::test
