# Finds nvcc and chooses architectures. Sets GRIDSTRIDE_WITH_CUDA to 1 or 0.
set(GRIDSTRIDE_WITH_CUDA 0)
include(${CMAKE_CURRENT_LIST_DIR}/Architectures.cmake)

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
  set(nvcc ${CMAKE_CUDA_COMPILER})
  if(NOT nvcc)
    get_filename_component(nvcc "$ENV{CUDACXX}" PROGRAM PROGRAM_ARGS options)
  endif()
  gridstride_choose_architectures(found "${nvcc}")
  if(NOT found)
    message(WARNING "gridstride: CPU-only build, because no architecture is left. To build for "
                    "another machine's GPU, set CUDAARCHS, such as CUDAARCHS=89")
    return()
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
# Later versions of CMake would prefer a runtime in the system's folders to nvcc's own.
find_library(CUDA_CUDART cudart PATHS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
find_package(CUDAToolkit REQUIRED)
set(GRIDSTRIDE_WITH_CUDA 1)
message(STATUS "gridstride: CUDA back end for architectures ${CMAKE_CUDA_ARCHITECTURES}")
