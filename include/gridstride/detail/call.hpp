// The context of one operator call.
#pragma once

#include "gridstride/device.hpp"

namespace gridstride::detail {

/// While it lives, `device` is the current CUDA device and a profiler sees a range called `name`.
/// Throws if there is no such device, or if an earlier kernel on the stream has met bad data.
class Call {
 public:
  Call(const char* name, Device device, Stream stream);
  ~Call();
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  const char* name() const { return name_; }
  Device device() const { return device_; }
  const Stream& stream() const { return stream_; }

 private:
  const char* name_;
  Device device_;
  Stream stream_;
  int previous_device_ = 0;
};

}  // namespace gridstride::detail
