# Finds nvcc and chooses architectures. Sets GRIDSTRIDE_WITH_CUDA to 1 or 0.
set(GRIDSTRIDE_WITH_CUDA 0)
set(GRIDSTRIDE_DEFAULT_ARCHITECTURES "80-real;90-real;75-virtual" CACHE STRING
    "What to build for when CMAKE_CUDA_ARCHITECTURES is not set and the machine has no GPU")

if(GRIDSTRIDE_CUDA AND NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_program(GRIDSTRIDE_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
  if(GRIDSTRIDE_NVCC)
    set(CMAKE_CUDA_COMPILER ${GRIDSTRIDE_NVCC} CACHE FILEPATH "CUDA compiler")
  endif()
endif()

if(NOT GRIDSTRIDE_CUDA)
  message(STATUS "gridstride: CPU-only build, because GRIDSTRIDE_CUDA is off")
  return()
elseif(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  message(STATUS "gridstride: CPU-only build, because nvcc was not found")
  return()
endif()

if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE found RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" found "${found}")
  string(REPLACE "." "" found "${found}")
  list(REMOVE_DUPLICATES found)
  if(failed OR NOT found)
    set(found ${GRIDSTRIDE_DEFAULT_ARCHITECTURES})
  endif()
  set(CMAKE_CUDA_ARCHITECTURES "${found}" CACHE STRING "CUDA architectures")
endif()

enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.0)
  message(FATAL_ERROR "gridstride's kernels are C++20, which needs CUDA 12 or later. "
                      "Upgrade it, or pass -DGRIDSTRIDE_CUDA=OFF.")
endif()
if(CMAKE_VERSION VERSION_LESS 3.25.2)  # it does not know nvcc's flag yet
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
find_package(CUDAToolkit REQUIRED)
set(GRIDSTRIDE_WITH_CUDA 1)
message(STATUS "gridstride: CUDA back end for architectures ${CMAKE_CUDA_ARCHITECTURES}")
