# The extension module. In a wheel it is installed with the command; otherwise <build>/python is importable.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB native_files CONFIGURE_DEPENDS runtime/python/native/*.cpp)
nanobind_add_module(ingot_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ingot ${native_files})
target_link_libraries(ingot_python PRIVATE ingot_api)
target_compile_options(ingot_python PRIVATE ${ingot_warnings})
# It exports nothing else, so that it can share a process with libingot.so.
set(python_exports ${PROJECT_BINARY_DIR}/python_exports.map)
file(CONFIGURE OUTPUT ${python_exports} CONTENT "{ global: PyInit_*; PyModExport_*; local: *; };")
target_link_options(ingot_python PRIVATE LINKER:--version-script=${python_exports})
set(package ${PROJECT_BINARY_DIR}/python/ingot_kernels)
set_target_properties(ingot_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS ingot_python LIBRARY DESTINATION ingot_kernels)
  install(TARGETS ingot_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS runtime/python/ingot_kernels/*)
  list(FILTER entries EXCLUDE REGEX __pycache__)
  foreach(entry ${entries})
    cmake_path(GET entry FILENAME name)
    file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
