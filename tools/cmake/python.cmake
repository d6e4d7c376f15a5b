# The extension module. In a wheel it is installed with the command; otherwise <build>/python is importable.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# DLPack's maintainers publish its current header in this package.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import importlib.util; print(*importlib.util.find_spec('tvm_ffi').submodule_search_locations)"
                OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(INGOT_DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${tvm_ffi}/include)
if(NOT INGOT_DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "dlpack/dlpack.h, 1.3 or later, was not found. Run `pip install apache-tvm-ffi`, or set INGOT_DLPACK_INCLUDE_DIR.")
endif()

file(GLOB native_files CONFIGURE_DEPENDS runtime/python/native/*.cpp)
nanobind_add_module(ingot_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN ingot ${native_files})
target_link_libraries(ingot_python PRIVATE ingot_api)
target_include_directories(ingot_python SYSTEM PRIVATE ${INGOT_DLPACK_INCLUDE_DIR})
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
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/runtime/python/ingot_plugins ${package}/../ingot_plugins SYMBOLIC)
endif()
