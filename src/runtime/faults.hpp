// Bad data, such as an index out of range. The CPU raises it at once. The host cannot see a GPU's
// data without waiting, so a kernel writes a record to host memory, and the host finds it later: in
// a later call, in `synchronize`, on a watching thread, or when the process exits.
#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "gridstride/detail/call.hpp"
#include "gridstride/kit/config.hpp"
#include "gridstride/kit/error.hpp"

namespace gridstride::detail {

/// A bad value and its bounds. The fault's kind says what each field means.
struct BadData {
  std::int64_t value = 0;
  std::int64_t low = 0;
  std::int64_t high = 0;
  std::int64_t axis = 0;
};

/// One way in which data can be bad. It must have static storage, since records point to it.
struct FaultKind {
  enum Exception : std::uint8_t { value_error, index_error } exception;
  /// The message, without the operator's name.
  std::string (*describe)(const BadData&);
};

/// The fewest digits that name the number.
template <class Number>
std::string shortest_text(Number number) {
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof(digits), number).ptr};
}

[[noreturn]] void raise_fault(std::string_view where, const FaultKind& kind, const BadData& data);

/// What the host knows of a call that may meet bad data. It travels with the kernel, so that the
/// host keeps nothing for a call, a stream or a graph.
struct FaultSource {
  const FaultKind* kind;
  std::uint64_t call;
  std::uintptr_t stream;
  int device;
  /// Whether the call was made while faults were being printed.
  int is_printed;
  /// The operator's name, in words so that a kernel copies it in a few stores.
  std::uint64_t name[5];
};

/// Host memory that kernels write.
struct FaultTable {
  /// A call's number chooses its slot. With more slots, two faults that the host has not yet read
  /// share one less often, in which case only one of them is kept.
  static constexpr int slot_count = 256;

  struct Slot {
    FaultSource source;
    BadData data;
    /// The call's number once the rest is written. The host resets it to 0.
    std::uint64_t published;
    /// Only GPUs write it: their atomics on host memory are not atomic for the host.
    unsigned lock;
  };

  /// Set after any slot is published, so that a call checks only one word.
  unsigned has_news;
  Slot slots[slot_count];
};

/// A kernel's means to record its call's fault.
struct FaultReporter {
  FaultTable* table = nullptr;
  FaultSource source = {};

#ifdef __CUDACC__
  /// Any number of threads may call it, and the data of one of them is kept. None waits.
  __device__ void report(const BadData& data) const {
    if (static_cast<int>(threadIdx.x % 32) != __ffs(static_cast<int>(__activemask())) - 1) return;
    FaultTable::Slot& slot = table->slots[source.call % FaultTable::slot_count];
    volatile std::uint64_t& published = slot.published;
    if (published == source.call || atomicExch(&slot.lock, 1) != 0) return;
    if (published != source.call) {
      published = 0;  // or the host could take half of this record for an older, unread one
      __threadfence_system();
      store(slot.source, source);
      store(slot.data, data);
      __threadfence_system();
      published = source.call;
      __threadfence_system();
      *static_cast<volatile unsigned*>(&table->has_news) = 1;
    }
    __threadfence_system();
    atomicExch(&slot.lock, 0);
  }

  /// A word at a time. Wider stores would raise the register count of the whole kernel.
  template <class T>
  __device__ static void store(T& to, const T& from) {
    struct Words {
      std::uint64_t at[sizeof(T) / 8];
    };
    const auto words = kit::bit_cast<Words>(from);
#pragma unroll
    for (std::size_t i = 0; i < sizeof(T) / 8; ++i)
      reinterpret_cast<volatile std::uint64_t*>(&to)[i] = words.at[i];
  }
#endif
};

/// All reporters of one call record one fault between them.
FaultReporter fault_reporter(const Call& call, const FaultKind& kind);

/// Raises, once, what a kernel on this stream or in any graph has recorded. Not during a capture.
void raise_stream_fault(Device device, CUstream_st* stream);

/// The same for all streams of a device, or of all devices. They do not wait.
void raise_device_fault(Device device);
void raise_any_fault();

bool has_recorded_fault();

/// While this is on, a thread prints each fault to stderr soon after its kernel has run. So it does
/// later for the calls that were made or captured meanwhile. A fault that is printed is still
/// raised.
void print_faults(bool on);

}  // namespace gridstride::detail
