find_package(GTest QUIET)
find_library(MPFR_LIBRARY mpfr)
find_path(MPFR_INCLUDE_DIRECTORY mpfr.h)
if(NOT GTest_FOUND OR NOT MPFR_LIBRARY OR NOT MPFR_INCLUDE_DIRECTORY)
  message(FATAL_ERROR "The tests need GoogleTest and MPFR: sudo apt-get install libgtest-dev libmpfr-dev")
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC . ${MPFR_INCLUDE_DIRECTORY})
target_link_libraries(test_support PUBLIC
  gridstride gridstride_internals ${GRIDSTRIDE_HIGHWAY} GTest::gtest ${MPFR_LIBRARY})
gridstride_compile_options(test_support)

set(patterns *.cpp)
if(GRIDSTRIDE_WITH_CUDA)
  list(APPEND patterns *.cu)
endif()
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
list(FILTER test_sources EXCLUDE REGEX "^(consumer/|support/|mpi_test)")
add_executable(gridstride_tests ${test_sources})
gridstride_compile_options(gridstride_tests)
# The references are naive loops, and gain little from a slower build.
target_compile_options(gridstride_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
# Only these run the library's headers to any depth. The rest stay the same in every build, so a
# compiler cache serves them, and the references run at full speed.
set_source_files_properties(
  kit/host_test.cpp ops/pool/axis_rule_test.cpp ops/pool/definition.cpp ops/pool/plan_test.cpp
  ops/resample/filters_test.cpp runtime/runtime_test.cpp traverse/plan_test.cpp
  traverse/transform_test.cpp mpi_test.cpp
  PROPERTIES COMPILE_OPTIONS "${GRIDSTRIDE_SANITIZER_FLAGS}")
target_link_libraries(gridstride_tests PRIVATE test_support GTest::gtest_main OpenMP::OpenMP_CXX)
add_test(NAME library COMMAND gridstride_tests --gtest_brief=1 --gtest_filter=-Large*)
# Idle threads would spin while the references are computed.
set_tests_properties(library PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
if(GRIDSTRIDE_WITH_CUDA)
  add_test(NAME float32_pass COMMAND gridstride_tests --gtest_brief=1 --gtest_filter=*gpu*:*Gpu*:-Large*)
  set_tests_properties(float32_pass PROPERTIES
    ENVIRONMENT "OMP_WAIT_POLICY=passive;GRIDSTRIDE_FIRST_PASS=float32")
endif()

add_custom_target(tests DEPENDS gridstride_tests)

if(MPI_CXX_FOUND)
  add_executable(gridstride_mpi_tests mpi_test.cpp)
  add_dependencies(tests gridstride_mpi_tests)
  gridstride_compile_options(gridstride_mpi_tests)
  target_compile_options(gridstride_mpi_tests PRIVATE -O1)
  target_link_libraries(gridstride_mpi_tests PRIVATE test_support MPI::MPI_CXX)
  foreach(ranks 1 2 3 4)
    gridstride_mpi_test(mpi_${ranks} gridstride_mpi_tests ${ranks} --gtest_brief=1)
  endforeach()
endif()
