add_library(gridstride
  runtime/call.cpp
  runtime/checks.cpp
  runtime/faults.cpp
  runtime/info.cpp
  runtime/loop_nest.cpp
  runtime/overlap.cpp
  runtime/pages.cpp
  runtime/shapes.cpp
  runtime/streaming.cpp
  runtime/tensor.cpp
  runtime/text.cpp
  runtime/threads.cpp
  elementwise/cpu_loops.cpp
  elementwise/cpu_traversal.cpp
  elementwise/operators.cpp
  elementwise/plan.cpp
  index/cpu.cpp
  index/operators.cpp
  pool/axis_rule.cpp
  pool/cuda/plan.cpp
  pool/cuda/plan_tiles.cpp
  pool/operators.cpp
  pool/windows.cpp
  reduce/axes_plan.cpp
  reduce/cpu/lines.cpp
  reduce/cpu/loops.cpp
  reduce/cpu/passes.cpp
  reduce/cpu/reduce.cpp
  reduce/cpu/tile.cpp
  reduce/operators.cpp
  reduce/partial_operators.cpp
  scatter/cpu/cells.cpp
  scatter/cpu/rows.cpp
  scatter/cpu/scatter.cpp
  scatter/cpu/slab.cpp
  scatter/operators.cpp
  scatter/plan.cpp
  ${GRIDSTRIDE_HIGHWAY_OBJECTS})
add_library(gridstride::gridstride ALIAS gridstride)
add_subdirectory(pool/cpu)
gridstride_compile_options(gridstride)
target_link_libraries(gridstride
  PUBLIC gridstride::kit
  PRIVATE $<BUILD_INTERFACE:gridstride_internals> ${GRIDSTRIDE_HIGHWAY} OpenMP::OpenMP_CXX
          Threads::Threads)

set(architectures "")
if(GRIDSTRIDE_WITH_CUDA)
  target_sources(gridstride PRIVATE
    runtime/allocators.cu
    runtime/cuda.cu
    runtime/stream_slots.cu
    elementwise/cuda.cu
    index/cuda.cu
    reduce/axes.cu
    reduce/cuda.cu
    scatter/cuda.cu
    scatter/grouping.cu
    scatter/positions.cu)
  add_subdirectory(pool/cuda)
  # The static runtime loads without a driver, so the CPU back end works on any machine.
  target_link_libraries(gridstride PRIVATE CUDA::cudart_static)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
else()
  target_sources(gridstride PRIVATE runtime/cuda_absent.cpp)
endif()
set_source_files_properties(runtime/info.cpp PROPERTIES COMPILE_DEFINITIONS
  "GRIDSTRIDE_VERSION=\"${PROJECT_VERSION}\";GRIDSTRIDE_CUDA_ARCHITECTURES=\"${architectures}\"")
