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
if(GRIDSTRIDE_WITH_CUDA)
  gridstride_example(own_functor.cu "^0 3 3 0")
endif()
