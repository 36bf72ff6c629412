find_package(GTest QUIET)
find_library(MPFR_LIBRARY mpfr)
find_path(MPFR_INCLUDE_DIRECTORY mpfr.h)
if(NOT GTest_FOUND OR NOT MPFR_LIBRARY OR NOT MPFR_INCLUDE_DIRECTORY)
  message(FATAL_ERROR "The tests need GoogleTest and MPFR: sudo apt-get install libgtest-dev libmpfr-dev")
endif()

add_library(test_support STATIC
  support/array.cpp
  support/backend.cpp
  support/exact.cpp
  support/numbers.cpp
  support/terms.cpp)
target_include_directories(test_support PUBLIC . ${MPFR_INCLUDE_DIRECTORY})
target_link_libraries(test_support PUBLIC
  gridstride gridstride_internals ${GRIDSTRIDE_HIGHWAY} GTest::gtest ${MPFR_LIBRARY})
gridstride_compile_options(test_support)

add_executable(gridstride_tests
  contract/contract_test.cpp
  contract/elementwise.cpp
  contract/example.cpp
  contract/fuzz_test.cpp
  contract/pool.cpp
  contract/stage.cpp
  contract/sums.cpp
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
  benchmark_checks_test.cpp
  checks_test.cpp
  elementwise_test.cpp
  faults_test.cpp
  index_test.cpp
  large_test.cpp
  partial_test.cpp
  plan_test.cpp
  reduce_test.cpp
  release_test.cpp
  runtime_test.cpp
  scatter_test.cpp
  sums_cpu_test.cpp
  sums_plan_test.cpp
  transform_test.cpp)
if(GRIDSTRIDE_WITH_CUDA)
  target_sources(gridstride_tests PRIVATE
    contract/streams_test.cu
    faults_test.cu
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
# Only these run the library's headers to any depth. The rest stay the same in every build, so a
# compiler cache serves them, and the references run at full speed.
set_source_files_properties(
  kit/host_test.cpp pool/axis_rule_test.cpp pool/definition.cpp pool/plan_test.cpp plan_test.cpp
  runtime_test.cpp transform_test.cpp mpi_test.cpp
  PROPERTIES COMPILE_OPTIONS "${GRIDSTRIDE_SANITIZER_FLAGS}")
target_link_libraries(gridstride_tests PRIVATE test_support GTest::gtest_main OpenMP::OpenMP_CXX)
add_test(NAME library COMMAND gridstride_tests --gtest_brief=1 --gtest_filter=-Large*)
# Idle threads would spin while the references are computed.
set_tests_properties(library PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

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
