// The handler through which XLA calls every operator.
#pragma once

#include "gridstride/device.hpp"

namespace gridstride::detail {

/// An `XLA_FFI_Handler*`, for programs that run on this kind of device.
void* xla_handler(Device device);

}  // namespace gridstride::detail
