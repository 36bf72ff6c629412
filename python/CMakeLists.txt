find_package(Python 3.11 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python module needs Python 3.11 or later with its headers: "
                      "sudo apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python module needs nanobind: pip install nanobind")
endif()
# XLA accepts a handler that was built with its own headers or older ones. The module needs no JAX
# to run.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import jaxlib; print(*jaxlib.__path__, sep=';')"
                OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(GRIDSTRIDE_XLA_INCLUDE xla/ffi/api/ffi.h HINTS ${jaxlib} PATH_SUFFIXES include NO_CACHE)
if(NOT GRIDSTRIDE_XLA_INCLUDE)
  message(FATAL_ERROR "The Python module needs XLA's headers: pip install jaxlib")
endif()

# The stable ABI takes effect only where the wheel asks for it, which defines the component above.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  binding/module.cpp binding/operators.cpp binding/values.cpp
  binding/torch/kernel.cpp binding/torch/recording.cpp binding/torch/stable_abi.cpp)
target_include_directories(_native PRIVATE binding ${PROJECT_SOURCE_DIR}/adapters)
target_include_directories(_native SYSTEM PRIVATE ${GRIDSTRIDE_XLA_INCLUDE})
# MindSpore and XLA call into the module, so that the package holds the kernels once.
target_sources(_native PRIVATE ${PROJECT_SOURCE_DIR}/adapters/mindspore.cpp
                               ${PROJECT_SOURCE_DIR}/adapters/xla.cpp)
gridstride_compile_options(_native)
target_link_libraries(_native PRIVATE gridstride gridstride_internals)
target_compile_definitions(_native PRIVATE GRIDSTRIDE_VERSION="${PROJECT_VERSION}")
# Hides our copy of the CUDA runtime from the frameworks' copies.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
if(GRIDSTRIDE_MANYLINUX)
  include(${PROJECT_SOURCE_DIR}/cmake/Manylinux.cmake)
endif()

if(SKBUILD)
  install(TARGETS _native DESTINATION gridstride COMPONENT python)
elseif(NOT CMAKE_LIBRARY_OUTPUT_DIRECTORY)  # beside the sources, so that the tests import the package from there
  set_target_properties(_native PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/gridstride)
endif()
