// One call with the reference's result, and the check of it in many layouts and on every code path.
#pragma once

#include <functional>
#include <span>

#include "ops/sample/cases.hpp"
#include "support/backend.hpp"

namespace gridstride::test {

struct SamplePass {
  struct Part {
    Dims shape;
    DType dtype;
    Values values;
    /// Whether axis 1 holds channels.
    bool has_channels = true;
  };

  const Part& result() const { return parts.back(); }

  std::string story;
  /// The tensors in the order of the call. The last is the result, with its right values.
  std::vector<Part> parts;
  std::function<void(std::span<const View>, Stream)> call;
  /// Whether its sums are exact, and so have an exact pass to force.
  bool is_exact = true;
};

SamplePass forward_pass(const GridCase& grid, const Values& input);
SamplePass backward_pass(const GridCase& grid, const Values& grad_output);
SamplePass grid_backward_pass(const GridCase& grid, const Values& grad_output, const Values& input);
SamplePass forward_pass(const BoxCase& boxes, const Values& input);
SamplePass backward_pass(const BoxCase& boxes, const Values& grad_output);
SamplePass forward_pass(const SparseCase& matrix, const Values& dense);
/// The matrix must be sorted by row, and have values.
SamplePass compressed_pass(const SparseCase& matrix, const Values& dense);
SamplePass values_backward_pass(const SparseCase& matrix, const Values& grad_output,
                                const Values& dense);

/// Makes a tensor's values.
using Filler = Values (*)(const Dims& shape, DType dtype, Random& random);

Values ordinary_values(const Dims& shape, DType dtype, Random& random);
/// Mostly ordinary. Else a few are not finite, or all are small integers, zeros of both signs,
/// subnormal, or of any exponent.
Values varied_values(const Dims& shape, DType dtype, Random& random);

/// Every pass of a case. A sparse matrix usually gets values here, and if its rows are sorted it is
/// then compressed too.
std::vector<SamplePass> passes_of(const GridCase& grid, Filler filler, Random& random);
std::vector<SamplePass> passes_of(const BoxCase& boxes, Filler filler, Random& random);
std::vector<SamplePass> passes_of(SparseCase matrix, Filler filler, Random& random);

/// Dense. A turned image is channels-last, and a turned matrix is column-major.
Layout dense_or_turned(const Dims& shape, bool is_turned);

/// What the library computes, with dense tensors.
Values result_of(const SamplePass& pass, Device device);

/// Compares every bit with the reference. The CPU takes a large pass in only one layout. With a
/// `fault`, the call must raise that message, and only a GPU must still give the result.
void check_pass(const SamplePass& pass, Device device, Random& random,
                const std::string& fault = "");

/// A long list of cases, most of which aim at a GPU's kernels.
class OnSampleCases : public OnEveryBackend {
 protected:
  /// Whether to run the next case. The CPU's instruction sets together take one in `on_cpu`.
  bool takes_case(int on_cpu = 1) {
    return takes_next() && (device().is_cuda() || Random(case_random().engine()()).one_in(on_cpu));
  }

  template <class Case>
  void check_every_pass(const Case& drawn, Random& random) {
    for (const SamplePass& pass : passes_of(drawn, filler_, random))
      check_pass(pass, device(), random);
  }

  /// A test of few cases wants ordinary values, since others can make every result zero or NaN.
  Filler filler_ = varied_values;
};

/// On either side of each size of pack, team and warp.
inline constexpr std::array channel_counts{1,   2,   3,   4,   5,   7,   8,   9,  12,
                                           16,  20,  24,  31,  32,  33,  40,  64, 72,
                                           100, 128, 130, 256, 264, 520, 599, 600};

}  // namespace gridstride::test
