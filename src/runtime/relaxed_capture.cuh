// Set-up calls while a stream is being captured.
#pragma once

#include <cuda_runtime.h>

namespace gridstride::detail::cuda {

/// Lets this thread make set-up calls that another stream's capture would otherwise forbid.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace gridstride::detail::cuda
