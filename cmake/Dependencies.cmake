# What the library itself needs: OpenMP and Highway.
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(FATAL_ERROR "gridstride needs OpenMP. g++ has it: sudo apt-get install g++ "
                      "(for clang: sudo apt-get install libomp-dev)")
endif()

find_package(hwy 1.0.3 CONFIG QUIET)
if(hwy_FOUND)
  set(GRIDSTRIDE_HIGHWAY hwy::hwy)
  return()
endif()

set(repository https://github.com/google/highway.git)
if(NOT FETCHCONTENT_SOURCE_DIR_HIGHWAY)
  execute_process(COMMAND git ls-remote ${repository} HEAD
                  RESULT_VARIABLE unreachable TIMEOUT 30 OUTPUT_QUIET ERROR_QUIET)
  if(unreachable)
    message(FATAL_ERROR "gridstride needs Highway 1.0.3 or later, and could not download it. "
                        "Install it with: sudo apt-get install libhwy-dev")
  endif()
  message(STATUS "gridstride: Highway is not installed, so it is downloaded")
endif()
include(FetchContent)
foreach(part CONTRIB EXAMPLES TESTS INSTALL)
  set(HWY_ENABLE_${part} OFF CACHE BOOL "" FORCE)
endforeach()
set(HWY_FORCE_STATIC_LIBS ON CACHE BOOL "" FORCE)
FetchContent_Declare(highway GIT_REPOSITORY ${repository} GIT_TAG 1.2.0 GIT_SHALLOW ON)
FetchContent_MakeAvailable(highway)
# Its objects go into our library, so that an installed copy needs no Highway.
add_library(gridstride_highway INTERFACE)
target_include_directories(gridstride_highway SYSTEM INTERFACE ${highway_SOURCE_DIR})
target_compile_definitions(gridstride_highway INTERFACE HWY_STATIC_DEFINE)
set(GRIDSTRIDE_HIGHWAY $<BUILD_INTERFACE:gridstride_highway>)
set(GRIDSTRIDE_HIGHWAY_OBJECTS $<TARGET_OBJECTS:hwy>)
