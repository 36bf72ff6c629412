find_package(GTest QUIET)
find_library(MPFR_LIBRARY mpfr)
find_path(MPFR_INCLUDE_DIRECTORY mpfr.h)
if(NOT GTest_FOUND OR NOT MPFR_LIBRARY OR NOT MPFR_INCLUDE_DIRECTORY)
  message(FATAL_ERROR "The tests need GoogleTest and MPFR: sudo apt-get install libgtest-dev libmpfr-dev")
endif()

add_executable(gridstride_tests
  support/array.cpp
  support/backend.cpp
  support/exact.cpp
  support/numbers.cpp
  support/terms.cpp
  kit/host_test.cpp
  pool/axis_rule_test.cpp
  pool/check.cpp
  pool/cpu_test.cpp
  pool/definition.cpp
  pool/errors_test.cpp
  pool/known_test.cpp
  pool/large_test.cpp
  pool/layouts.cpp
  pool/plan_test.cpp
  pool/random_test.cpp
  pool/reference.cpp
  pool/unpool_test.cpp
  axes_test.cpp
  checks_test.cpp
  elementwise_test.cpp
  index_test.cpp
  large_test.cpp
  partial_test.cpp
  plan_test.cpp
  reduce_test.cpp
  runtime_test.cpp
  scatter_test.cpp
  sums_cpu_test.cpp
  transform_test.cpp)
if(GRIDSTRIDE_WITH_CUDA)
  target_sources(gridstride_tests PRIVATE
    kit/atomic_test.cu
    kit/device_test.cu
    kit/division_test.cu
    kit/grid_test.cu
    streams_test.cu
    transform_test.cu)
endif()
gridstride_compile_options(gridstride_tests)
# The references are naive loops, and gain little from a slower build.
target_compile_options(gridstride_tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
target_include_directories(gridstride_tests PRIVATE . ${MPFR_INCLUDE_DIRECTORY})
target_link_libraries(gridstride_tests PRIVATE
  gridstride gridstride_internals ${GRIDSTRIDE_HIGHWAY} GTest::gtest_main ${MPFR_LIBRARY})

add_test(NAME library COMMAND gridstride_tests --gtest_brief=1 --gtest_filter=-Large*)
