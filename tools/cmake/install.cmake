# `cmake --install`: the library, its headers, the command, and the package for find_package(ingot).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ingot)
install(TARGETS ingot ingot_c EXPORT ingot)
install(DIRECTORY runtime/include/ingot TYPE INCLUDE)
if(INGOT_BUILD_CLI)
  install(TARGETS ingot_cli EXPORT ingot)
endif()
install(FILES routes/schema/route_table.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/ingot)
install(FILES NOTICE DESTINATION ${CMAKE_INSTALL_DATADIR}/ingot)
# The package needs no other, so the list of targets is the whole of it.
install(EXPORT ingot NAMESPACE ingot:: FILE ingotConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/ingotConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ingotConfigVersion.cmake DESTINATION ${package_dir})
