# Gives the users of the kit's target C++20, in each language that their folder has enabled. The
# installed package calls this too, since the way depends on the user's version of CMake.
function(gridstride_require_cpp20 target)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_FEATURES
               "$<BUILD_INTERFACE:$<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>>")
  if(CMAKE_VERSION VERSION_LESS 3.25.2)  # it does not know that nvcc has C++20
    set(lacks_it "$<NOT:$<STREQUAL:$<TARGET_PROPERTY:CUDA_STANDARD>,20>>")
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_OPTIONS
                 "$<BUILD_INTERFACE:$<$<AND:$<COMPILE_LANGUAGE:CUDA>,${lacks_it}>:-std=c++20>>")
  else()
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_FEATURES
                 "$<BUILD_INTERFACE:$<$<BOOL:$<CUDA_COMPILER_ID>>:cuda_std_20>>")
  endif()
endfunction()
