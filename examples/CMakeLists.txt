add_custom_target(examples)

# Builds an example, and runs it as a test whose output must match `expected`.
function(gridstride_example source expected)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  add_dependencies(examples ${name})
  gridstride_compile_options(${name})
  target_link_libraries(${name} PRIVATE gridstride::gridstride)
  add_test(NAME example_${name} COMMAND ${name})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}"
                                                  FAIL_REGULAR_EXPRESSION WRONG)
endfunction()

gridstride_example(demo.cpp "ok +sum")
gridstride_example(first.cpp "^2\n$")
gridstride_example(partial_sums.cpp "^0.75\n$")
gridstride_example(pooling.cpp "^10 10\n$")
gridstride_example(resizing.cpp "^1 9 12\n$")
gridstride_example(sampling.cpp "^6 5.5 10 16\n$")
if(GRIDSTRIDE_WITH_CUDA)
  gridstride_example(own_functor.cu "^0 3 3 0")
endif()

if(MPI_CXX_FOUND)
  add_executable(mpi_norm mpi_norm.cpp)
  add_dependencies(examples mpi_norm)
  gridstride_compile_options(mpi_norm)
  target_link_libraries(mpi_norm PRIVATE gridstride::gridstride MPI::MPI_CXX)
  gridstride_mpi_test(example_mpi_norm mpi_norm 3)
  set_tests_properties(example_mpi_norm PROPERTIES PASS_REGULAR_EXPRESSION "1\\.28254592\n")
endif()

# Builds a program on the kit alone, as a part of `group`.
function(gridstride_kit_program group source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  add_dependencies(${group} ${name})
  gridstride_compile_options(${name})
  target_link_libraries(${name} PRIVATE gridstride::kit)
endfunction()

add_custom_target(pitfalls)
if(NOT GRIDSTRIDE_WITH_CUDA)
  add_custom_command(TARGET pitfalls POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E echo "The pitfalls need nvcc, though no GPU."
                     COMMAND ${CMAKE_COMMAND} -E false)
  return()
endif()

foreach(name conjugate_gradient dot first_kernel histogram row_sums weighted_histogram)
  gridstride_kit_program(examples ${name}.cu)
  add_test(NAME example_${name} COMMAND ${name})
  set_tests_properties(example_${name} PROPERTIES SKIP_REGULAR_EXPRESSION "^Skipped")
endforeach()

# wait_loops.cu is left out, so that no program holds its broken kernels.
foreach(name division new_memory read_after_add vector_add)
  gridstride_kit_program(pitfalls pitfalls/${name}.cu)
endforeach()
add_dependencies(examples pitfalls)
