# Makes the Python module run on any Linux whose glibc is as new as the compiler's.
# scripts/wheel.sh chooses that compiler.
target_compile_definitions(_native PRIVATE GRIDSTRIDE_MANYLINUX)

# The C++ library is linked in, and only the entry points are exported, so no other copy of it meets
# ours. Exceptions do cross between us and PyTorch, however, so both must use one unwinder (libgcc_s)
# and one record of each thread's exceptions. The stand-in makes the linker leave that record to the
# system's libstdc++.
set(here ${CMAKE_CURRENT_BINARY_DIR})
file(CONFIGURE OUTPUT ${here}/exports.map CONTENT "{ global: PyInit_*; Gridstride*; local: *; };\n")
file(CONFIGURE OUTPUT ${here}/stand_in.cpp CONTENT
     "extern \"C\" { void __cxa_get_globals() {} void __cxa_get_globals_fast() {} }\n")
add_library(system_exceptions SHARED ${here}/stand_in.cpp)
target_link_options(system_exceptions PRIVATE -nostdlib LINKER:-soname,libstdc++.so.6)
set_target_properties(system_exceptions PROPERTIES NO_SONAME ON)
target_link_libraries(_native PRIVATE system_exceptions)
target_link_options(_native PRIVATE -static-libstdc++ LINKER:--version-script=${here}/exports.map)

# A second OpenMP runtime would fight PyTorch's for the cores. A process loads only one library of
# a name, so ours keeps its name, which auditwheel would change. It is loaded only if the process
# has none yet and PyTorch is not installed beside us.
cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH toolchain)
cmake_path(GET toolchain PARENT_PATH toolchain)
file(REAL_PATH ${toolchain}/lib/libgomp.so.1 openmp)
find_program(PATCHELF patchelf REQUIRED)
add_custom_command(OUTPUT libgomp.so.1 DEPENDS ${openmp}
                   COMMAND ${CMAKE_STRIP} ${openmp} -o libgomp.so.1)
add_custom_target(spare_openmp ALL DEPENDS libgomp.so.1)
install(PROGRAMS ${here}/libgomp.so.1 DESTINATION gridstride/_libs COMPONENT python)
# The compiler adds its own folder to the search path, so the path is replaced afterwards.
set_target_properties(_native PROPERTIES SKIP_BUILD_RPATH ON)
add_custom_command(TARGET _native POST_BUILD VERBATIM
  COMMAND ${PATCHELF} --force-rpath --set-rpath "$ORIGIN/../torch/lib:$ORIGIN/_libs"
          $<TARGET_FILE:_native>)

function(install_licence file name)
  install(FILES ${file} DESTINATION gridstride/_libs RENAME ${name}.LICENSE COMPONENT python)
endfunction()
install_licence(${highway_SOURCE_DIR}/LICENSE highway)
install_licence(${toolchain}/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION gcc-runtime)
