# An outside project, which knows gridstride only as an installed package.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
find_package(gridstride 0.1 REQUIRED)
enable_testing()
set(examples ${CMAKE_CURRENT_SOURCE_DIR}/../../examples)

add_executable(first ${examples}/first.cpp)
target_link_libraries(first PRIVATE gridstride::gridstride)
add_test(NAME first COMMAND first)
set_tests_properties(first PROPERTIES PASS_REGULAR_EXPRESSION "^2\n$")

if(gridstride_WITH_CUDA)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  set(CMAKE_CUDA_ARCHITECTURES 75)
  enable_language(CUDA)
  add_executable(own_functor ${examples}/own_functor.cu)
  target_compile_features(own_functor PRIVATE cuda_std_20)
  target_link_libraries(own_functor PRIVATE gridstride::gridstride)
  add_test(NAME own_functor COMMAND own_functor)
  set_tests_properties(own_functor PROPERTIES PASS_REGULAR_EXPRESSION "^0 3 3 0")
endif()

# The kit alone, each header in a source of its own, with flags that are common and unkind.
add_library(kit_alone OBJECT)
target_link_libraries(kit_alone PRIVATE gridstride::kit)
set_target_properties(kit_alone PROPERTIES NO_SYSTEM_FROM_IMPORTED ON)  # or warnings are muted
target_compile_options(kit_alone PRIVATE
  $<$<COMPILE_LANGUAGE:CXX>:-ffast-math -Wall -Wextra -Werror>
  "$<$<COMPILE_LANGUAGE:CUDA>:--use_fast_math;-Werror=all-warnings;-Xcompiler=-Wall,-Wextra,-Werror>")

get_target_property(include gridstride::kit INTERFACE_INCLUDE_DIRECTORIES)
file(GLOB headers RELATIVE ${include} ${include}/gridstride/kit/*.*)
if(gridstride_WITH_CUDA)
  target_sources(kit_alone PRIVATE kit_alone.cu)
else()
  list(FILTER headers INCLUDE REGEX "hpp$")
endif()
foreach(header ${headers})
  string(REPLACE .hpp .cpp source ${header})
  string(REPLACE .cuh .cu source ${source})
  file(CONFIGURE OUTPUT ${source} CONTENT "#include <${header}>\n")
  target_sources(kit_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${source})
endforeach()
