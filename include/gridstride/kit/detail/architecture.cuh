// For the headers that need the memory model of Volta and later GPUs.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error \
    "This header of gridstride's kit needs sm_70 or later. Pass nvcc an -arch, such as -arch=native."
#endif
