# The project's own compiler flags. Users' targets get none of them.
function(gridstride_compile_options target)
  # Contraction would let a compiler choose the bits; fma is called where it is meant. The other
  # arithmetic flags undo a -ffast-math or --use_fast_math that comes from an enclosing project.
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-fno-fast-math -ffp-contract=off>
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wno-missing-field-initializers>
    $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false --ftz=false --prec-div=true --prec-sqrt=true>
    $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fno-fast-math,-ffp-contract=off,-Wall>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # GCC 12 warns falsely inside std::string
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
  endif()
  if(GRIDSTRIDE_WERROR)
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
  endif()
endfunction()

set(GRIDSTRIDE_SANITIZER_FLAGS "")
if(GRIDSTRIDE_SANITIZE)
  set(GRIDSTRIDE_SANITIZER_FLAGS
    -O1 -g1 -UNDEBUG -fsanitize=address,undefined -fno-sanitize-recover=all)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # inline checks make the vector loops 3 times slower to compile
    list(APPEND GRIDSTRIDE_SANITIZER_FLAGS --param=asan-instrumentation-with-call-threshold=0)
  endif()
endif()

# For targets that see the library's internals. Highway's targets are cut to those that differ
# enough to earn their build time.
add_library(gridstride_internals INTERFACE)
target_include_directories(gridstride_internals INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gridstride_internals INTERFACE
  GRIDSTRIDE_WITH_CUDA=${GRIDSTRIDE_WITH_CUDA} "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_DL)")
