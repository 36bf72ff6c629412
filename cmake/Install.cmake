# `cmake --install`, and the package that find_package(gridstride) reads.
include(CMakePackageConfigHelpers)
if(GRIDSTRIDE_LIBRARY)
  set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gridstride)
  install(TARGETS gridstride EXPORT gridstride_targets)
  install(DIRECTORY include/gridstride TYPE INCLUDE)
  install(EXPORT gridstride_targets NAMESPACE gridstride:: FILE gridstride-targets.cmake
          DESTINATION ${package_directory})
  set(independent "")
else()
  set(package_directory ${CMAKE_INSTALL_DATADIR}/cmake/gridstride)
  install(DIRECTORY include/gridstride/kit DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gridstride)
  set(independent ARCH_INDEPENDENT)
endif()

install(TARGETS gridstride_kit EXPORT gridstride_kit_targets)
install(EXPORT gridstride_kit_targets NAMESPACE gridstride:: FILE gridstride-kit-targets.cmake
        DESTINATION ${package_directory})
configure_package_config_file(cmake/gridstride-config.cmake.in gridstride-config.cmake
                              INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(gridstride-config-version.cmake COMPATIBILITY AnyNewerVersion
                                 ${independent})
install(FILES ${PROJECT_BINARY_DIR}/gridstride-config.cmake
              ${PROJECT_BINARY_DIR}/gridstride-config-version.cmake cmake/KitStandard.cmake
        DESTINATION ${package_directory})
