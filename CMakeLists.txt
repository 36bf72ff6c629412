cmake_minimum_required(VERSION 3.22)
project(gridstride VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Memory-bound operators with the same bits on every run, GPU and CPU")

option(GRIDSTRIDE_CUDA "Build the CUDA back end if nvcc is found" ON)
option(GRIDSTRIDE_TESTS "Build the tests" OFF)
option(GRIDSTRIDE_BENCHMARKS "Build the benchmarks" OFF)
option(GRIDSTRIDE_EXAMPLES "Build the examples" OFF)
option(GRIDSTRIDE_WERROR "Treat compiler warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Flags.cmake)

add_library(gridstride_kit INTERFACE)
add_library(gridstride::kit ALIAS gridstride_kit)
set_target_properties(gridstride_kit PROPERTIES EXPORT_NAME kit)
target_compile_features(gridstride_kit INTERFACE cxx_std_20)
target_include_directories(gridstride_kit INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

add_subdirectory(src)
include(cmake/Install.cmake)

if(GRIDSTRIDE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(GRIDSTRIDE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GRIDSTRIDE_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
