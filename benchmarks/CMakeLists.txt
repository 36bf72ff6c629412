find_library(OPENBLAS_LIBRARY openblas)
if(NOT OPENBLAS_LIBRARY)
  message(STATUS "gridstride: no benchmarks without OpenBLAS (sudo apt-get install libopenblas-dev)")
  return()
endif()

add_executable(gridstride_bench axes.cpp cases.cpp cpu.cpp harness.cpp index.cpp main.cpp
               scatter.cpp)
gridstride_compile_options(gridstride_bench)
target_link_libraries(gridstride_bench PRIVATE gridstride gridstride_internals ${OPENBLAS_LIBRARY})
if(GRIDSTRIDE_WITH_CUDA)
  target_sources(gridstride_bench PRIVATE cuda.cu cuda_support.cu kit.cu)
  target_link_libraries(gridstride_bench PRIVATE CUDA::cublas)
endif()
