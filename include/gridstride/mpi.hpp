// Exact sums of data that is spread over MPI ranks.
//
// This header is optional: the library does not link MPI, so link it yourself.
//
// Every rank of the communicator makes the same call with its own shard of the data, which may be
// empty, on the CPU or a GPU. Every rank gets the bits that reduce.hpp gives for all the data on
// one device. `out` has one element, on any device. A call waits for the GPUs that it uses, and
// makes one all-reduce of a partial sum in host memory, or two if the first leaves the rounding
// undecided. If one rank's shard, or the type or shape of its `out`, is bad, every rank throws.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>

#include "gridstride/elementwise.hpp"
#include "gridstride/partial_sum.hpp"
#include "gridstride/tensor.hpp"

namespace gridstride {
namespace detail {

/// Throws `error` again with `where` before its message, if it is one of `Kinds` and came from an
/// operator that `where` called.
template <class... Kinds>
void rename_error(const char* where, const Error& error) {
  if (error.where() == where) return;
  const auto rethrow_as = [&]<class Kind>(const Kind* own) {
    if (own != nullptr) throw Kind(error.cause(), where, error.what());
  };
  (rethrow_as(dynamic_cast<const Kinds*>(&error)), ...);
}

/// The sum over all ranks of the partial sum that `make(view)` writes on `device`. Ranks must agree
/// on `kind`. A rank on which `make` throws still takes part, or the others would wait for ever.
template <class Make>
PartialSum merge_ranks(const char* where, Device device, std::int64_t kind, MPI_Comm communicator,
                       Make make) {
  enum Word { ranks = partial_sum_words, failures, kinds, squares, count };
  std::array<std::int64_t, count> words{};
  std::exception_ptr failure;
  try {
    Tensor partial({partial_sum_words}, DType::int64, device);
    make(partial.view());
    std::ranges::copy(partial.to_vector<std::int64_t>(), words.begin());
  } catch (...) {
    failure = std::current_exception();
  }
  words[ranks] = 1;
  words[failures] = failure ? 1 : 0;
  words[kinds] = kind;
  words[squares] = kind * kind;
  const int status =
      MPI_Allreduce(MPI_IN_PLACE, words.data(), count, MPI_INT64_T, MPI_SUM, communicator);
  if (failure) std::rethrow_exception(failure);
  if (status != MPI_SUCCESS) fail<DeviceError>(where, "MPI_Allreduce gave error ", status);
  if (words[failures] != 0) fail<ValueError>(where, "the call failed on another rank");
  if (words[kinds] != kind * words[ranks] || words[squares] != kind * words[kinds]) {
    fail<ValueError>(where, "expected every rank to call one operator with the same types");
  }
  PartialSum total;
  std::copy_n(words.begin(), partial_sum_words, total.begin());
  return total;
}

inline void reduce_ranks(const char* where, const Terms& terms, Statistic statistic,
                         const View& out, MPI_Comm communicator, Stream stream) try {
  const bool is_dot = terms.b && statistic == Statistic::sum;
  const std::int64_t kind = (is_dot ? 3 : static_cast<int>(statistic)) +
                            4 * static_cast<int>(out.dtype()) +
                            32 * static_cast<int>(terms.a.dtype());
  const auto merge = [&](auto make) {
    return merge_ranks(where, terms.a.device(), kind, communicator, make);
  };
  const PartialSum bounds = merge([&](const View& partial) {
    if (is_dot && terms.a.rank() != 1) {
      fail<ValueError>(where, "expected a to have one axis, got shape ", terms.a.shape());
    }
    if (out.count() != 1) {
      fail<ValueError>(where, "expected out to have one element, got shape ", out.shape());
    }
    bound_sum(terms, out.dtype(), partial, stream);
  });
  Tensor result({}, out.dtype());
  std::int32_t undecided = 0;
  try_round_sum(bounds, statistic, result, View(&undecided, {}));
  if (undecided != 0) {
    round_sum(merge([&](const View& partial) { partial_sum(terms, partial, stream); }), statistic,
              result);
  }
  copy(Tensor::from(result, out.device()), out, stream);
} catch (const Error& error) {
  rename_error<ValueError, TypeError, IndexError, MemoryError, DeviceError>(where, error);
  throw;
}

}  // namespace detail

namespace mpi {

/// The sum of `a[i] * b[i]` over all ranks. On each rank, `a` and `b` are vectors of one length.
inline void dot(const ConstView& a, const ConstView& b, const View& out, MPI_Comm communicator,
                Stream stream = {}) {
  detail::reduce_ranks("mpi::dot", {a, b}, Statistic::sum, out, communicator, stream);
}

/// The sum of the elements on all ranks.
inline void sum(const ConstView& x, const View& out, MPI_Comm communicator, Stream stream = {}) {
  detail::reduce_ranks("mpi::sum", {x}, Statistic::sum, out, communicator, stream);
}

/// The mean of the elements on all ranks, however many each rank holds.
inline void mean(const ConstView& x, const View& out, MPI_Comm communicator, Stream stream = {}) {
  detail::reduce_ranks("mpi::mean", {x}, Statistic::mean, out, communicator, stream);
}

/// The Euclidean norm of the elements on all ranks.
inline void norm(const ConstView& x, const View& out, MPI_Comm communicator, Stream stream = {}) {
  detail::reduce_ranks("mpi::norm", {x, x}, Statistic::norm, out, communicator, stream);
}

}  // namespace mpi
}  // namespace gridstride
