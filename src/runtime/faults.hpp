// Bad data on the GPU. The host cannot see it without waiting, so a kernel leaves a note in host
// memory, and a later call on the stream raises it.
#pragma once

#include <cstdint>

#include "gridstride/detail/call.hpp"
#include "gridstride/kit/config.hpp"

namespace gridstride::detail {

enum class FaultKind : std::uint8_t { bad_value, bad_index };

/// A kernel's means to record one fault. Any number of threads may.
struct FaultReporter {
  volatile std::uint32_t* slot = nullptr;
  std::uint32_t code = 0;

  GRIDSTRIDE_HOST_DEVICE void report() const { *slot = code; }
};

FaultReporter fault_reporter(const Call& call, FaultKind kind, const char* message);

/// Raises, once, what a kernel on this stream or in any graph has recorded. Not during a capture.
void raise_stream_fault(Device device, CUstream_st* stream);

/// The same for all streams. The device must be idle.
void raise_device_fault(Device device);

}  // namespace gridstride::detail
