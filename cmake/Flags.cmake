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

# Highway's instruction sets are cut to those that differ enough to earn their build time. SVE is
# left out because the loops need a vector's length at compile time; NEON runs in its place.
set(unwanted HWY_SSSE3 HWY_AVX3_DL)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(unwanted HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128)
endif()
# Later versions have more, and a name that this one lacks would not compile.
file(READ ${GRIDSTRIDE_HIGHWAY_INCLUDE}/hwy/detect_targets.h known)
foreach(name HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_AVX10_2 HWY_AVX10_2_512 HWY_NEON_BF16)
  if(known MATCHES "#define ${name} ")
    list(APPEND unwanted ${name})
  endif()
endforeach()
list(JOIN unwanted | unwanted)

# For targets that see the library's internals.
add_library(gridstride_internals INTERFACE)
target_include_directories(gridstride_internals INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gridstride_internals INTERFACE
  GRIDSTRIDE_WITH_CUDA=${GRIDSTRIDE_WITH_CUDA} "HWY_DISABLED_TARGETS=(${unwanted})")
