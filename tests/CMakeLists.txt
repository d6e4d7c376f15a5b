find_package(Catch2 REQUIRED)
include(Catch)
add_compile_options(${ingot_warnings})

add_library(ingot_test_catch STATIC support/catch.cpp)
target_link_libraries(ingot_test_catch PUBLIC Catch2::Catch2)
target_include_directories(ingot_test_catch PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_compile_definitions(ingot_test_catch PUBLIC INGOT_CATCH2_V3)
endif()
# Optimising the tests themselves would double the time of the build.
target_compile_options(ingot_test_catch PUBLIC -O0)

add_library(ingot_fake_driver SHARED support/fake_driver.cpp)
target_link_libraries(ingot_fake_driver PUBLIC ingot_cuda_headers)
target_include_directories(ingot_fake_driver PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_options(ingot_fake_driver PRIVATE LINKER:--build-id=0x0123456789abcdef0123)
target_compile_definitions(ingot_fake_driver INTERFACE INGOT_FAKE_DRIVER="$<TARGET_FILE:ingot_fake_driver>")

add_library(ingot_fake_libraries SHARED support/fake_libraries.cpp)
target_link_libraries(ingot_fake_libraries PUBLIC ingot_cuda_headers)
target_include_directories(ingot_fake_libraries PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
target_compile_definitions(ingot_fake_libraries INTERFACE INGOT_FAKE_LIBRARIES="$<TARGET_FILE:ingot_fake_libraries>")
# Once loaded, this passes for a process's own cuDNN.
add_library(ingot_fake_cudnn MODULE $<TARGET_OBJECTS:ingot_fake_libraries>)
target_link_options(ingot_fake_cudnn PRIVATE LINKER:-soname,libcudnn.so.9)

add_library(ingot_fake_nccl MODULE support/fake_nccl.cpp)
target_link_libraries(ingot_fake_nccl PRIVATE ingot_cuda_headers)
target_include_directories(ingot_fake_nccl PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime/include)
target_compile_definitions(ingot_test_catch PUBLIC INGOT_FAKE_NCCL="$<TARGET_FILE:ingot_fake_nccl>")
add_dependencies(ingot_test_catch ingot_fake_nccl)

add_library(ingot_starved_nvrtc MODULE support/starved_nvrtc.cpp)
target_link_libraries(ingot_starved_nvrtc PRIVATE ingot_cuda_headers)
set_target_properties(ingot_starved_nvrtc PROPERTIES CXX_VISIBILITY_PRESET default)

target_compile_definitions(ingot_test_catch PUBLIC INGOT_EXAMPLE_OPERATOR="${PROJECT_SOURCE_DIR}/tools/examples/rms_norm")

set(test_cache INGOT_TEST_CACHE_DIR="${PROJECT_BINARY_DIR}/test-cache")
add_library(ingot_test_scratch STATIC support/scratch.cpp)
if(INGOT_SANITIZE MATCHES thread)
  # Only the runtime's concurrent tests run, and they need none of the tools.
  target_link_libraries(ingot_test_scratch PUBLIC ingot_api)
  set_target_properties(ingot_bench ingot_tune ingot_cli PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  target_link_libraries(ingot_test_scratch PUBLIC ingot_tune)
endif()
target_compile_definitions(ingot_test_scratch PRIVATE ${test_cache})

# Each test case is a CTest test, in a process of its own, with a deadline that lets one compile every program.
function(ingot_tests name label)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE ingot_test_catch)
  # Most of the time to compile a test goes on the headers that all include.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  catch_discover_tests(${name} PROPERTIES LABELS ${label} TIMEOUT 600 SKIP_RETURN_CODE 77)
endfunction()

file(GLOB host_tests CONFIGURE_DEPENDS base/*.cpp catalog/*.cpp comm/*.cpp compile/*.cpp engine/*.cpp jit_cache/*.cpp ops/*.cpp
     route/*.cpp tools/*.cpp)
if(INGOT_SANITIZE MATCHES thread)
  set(host_tests engine/concurrency_test.cpp)
endif()
ingot_tests(ingot_tests host support/main.cpp support/toy.cpp support/file_faults.cpp ${host_tests})
target_link_libraries(ingot_tests PRIVATE ingot_test_scratch ingot_fake_driver ingot_fake_libraries)
target_compile_definitions(ingot_tests PRIVATE INGOT_STARVED_NVRTC="$<TARGET_FILE:ingot_starved_nvrtc>")
add_dependencies(ingot_tests ingot_starved_nvrtc)
target_link_options(ingot_tests PRIVATE LINKER:--wrap=read,--wrap=write,--wrap=rename,--wrap=flock,--wrap=mkdir)

set_source_files_properties(comm/protocol_model_test.cpp PROPERTIES COMPILE_OPTIONS -O2)

if(NOT INGOT_SANITIZE MATCHES thread)
  file(GLOB file_tests CONFIGURE_DEPENDS files/*.cpp)
  target_sources(ingot_tests PRIVATE ${file_tests})
  set_source_files_properties(files/fixtures_test.cpp PROPERTIES COMPILE_DEFINITIONS
                              INGOT_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  add_subdirectory(fuzz)
endif()

# Plain C programs, over the fake driver and then over the real one.
enable_language(C)
function(ingot_c_program name source)
  add_executable(${name} ${source})
  set_target_properties(${name} PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
  target_link_libraries(${name} PRIVATE ingot::c ${CMAKE_DL_LIBS})
endfunction()
ingot_c_program(ingot_c_test api/c_api_test.c)
ingot_c_program(ingot_c_fp4_quantize_test api/c_fp4_quantize_test.c)
ingot_c_program(ingot_c_sampling_test api/c_sampling_test.c)
set(c_test ingot_c_test ${PROJECT_BINARY_DIR}/test-cache ${PROJECT_SOURCE_DIR}/tools/examples/rms_norm)
add_test(NAME "the C API" COMMAND ${c_test} $<TARGET_FILE:ingot_fake_driver>)
set(c_fp4_quantize_test ingot_c_fp4_quantize_test ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME "the C API of the FP4 quantisers" COMMAND ${c_fp4_quantize_test} $<TARGET_FILE:ingot_fake_driver>)
set_tests_properties("the C API of the FP4 quantisers" PROPERTIES LABELS host TIMEOUT 180)
set(c_sampling_test ingot_c_sampling_test ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME "the C API of sampling" COMMAND ${c_sampling_test} $<TARGET_FILE:ingot_fake_driver>)
ingot_c_program(ingot_c_mm_fp4_test api/c_mm_fp4_test.c)
set(c_mm_fp4_test ingot_c_mm_fp4_test ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME "the C API of mm_fp4" COMMAND ${c_mm_fp4_test} $<TARGET_FILE:ingot_fake_driver>)
set_tests_properties("the C API" "the C API of sampling" "the C API of mm_fp4" PROPERTIES LABELS host TIMEOUT 180)

ingot_c_program(ingot_c_moe_test api/c_moe_test.c)
set(c_moe_test ingot_c_moe_test ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME "the C API of the MoE layer" COMMAND ${c_moe_test} $<TARGET_FILE:ingot_fake_driver>)
set_tests_properties("the C API of the MoE layer" PROPERTIES LABELS host TIMEOUT 180)

ingot_c_program(ingot_c_allreduce_test api/c_allreduce_test.c)
set(c_allreduce_test ingot_c_allreduce_test ${PROJECT_BINARY_DIR}/test-cache)
add_test(NAME "the C API of the all-reduce" COMMAND ${c_allreduce_test} $<TARGET_FILE:ingot_fake_driver>)
set_tests_properties("the C API of the all-reduce" PROPERTIES LABELS host TIMEOUT 180)

# The sanitizers replace malloc themselves, and the driver cannot map memory beside them.
if(NOT INGOT_SANITIZE)
  ingot_tests(ingot_api_tests host support/main.cpp api/warm_call_test.cpp)
  target_link_libraries(ingot_api_tests PRIVATE ingot::ingot ingot_fake_driver Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_definitions(ingot_api_tests PRIVATE ${test_cache} INGOT_COMMAND="'$<TARGET_FILE:ingot_cli>'")
  add_dependencies(ingot_api_tests ingot_cli)

  add_test(NAME "the C API on a GPU" COMMAND ${c_test})
  add_test(NAME "the C API of sampling on a GPU" COMMAND ${c_sampling_test})
  add_test(NAME "the C API of mm_fp4 on a GPU" COMMAND ${c_mm_fp4_test})
  set_tests_properties("the C API on a GPU" "the C API of sampling on a GPU" "the C API of mm_fp4 on a GPU"
                       PROPERTIES LABELS gpu TIMEOUT 180 SKIP_RETURN_CODE 77)

  add_test(NAME "the C API of the FP4 quantisers on a GPU" COMMAND ${c_fp4_quantize_test})
  add_test(NAME "the C API of the all-reduce on a GPU" COMMAND ${c_allreduce_test})
  add_test(NAME "the C API of the MoE layer on a GPU" COMMAND ${c_moe_test})
  set_tests_properties("the C API of the FP4 quantisers on a GPU" "the C API of the all-reduce on a GPU"
                       "the C API of the MoE layer on a GPU" PROPERTIES LABELS gpu TIMEOUT 180 SKIP_RETURN_CODE 77)

  add_library(ingot_fake_profiler MODULE support/fake_profiler.cpp)
  target_link_libraries(ingot_fake_profiler PRIVATE ingot_cuda_headers)

  file(GLOB gpu_tests CONFIGURE_DEPENDS gpu/*.cpp emulator/tests/*.cpp)
  ingot_tests(ingot_gpu_tests gpu ${gpu_tests} support/dry_run.cpp)
  # It takes more from Catch2's header than the others do.
  set_source_files_properties(support/dry_run.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_link_libraries(ingot_gpu_tests PRIVATE ingot_test_scratch)
  add_subdirectory(emulator)
  add_dependencies(ingot_gpu_tests ingot_emulator ingot_emulator_nvrtc)
  set_source_files_properties(gpu/emulation.cpp PROPERTIES COMPILE_DEFINITIONS
                              "INGOT_EMULATOR=\"$<TARGET_FILE:ingot_emulator>\";INGOT_EMULATOR_NVRTC=\"$<TARGET_FILE:ingot_emulator_nvrtc>\"")
  ingot_embed(ingot_gpu_tests ingot::test::emulator_test_sources tests/emulator/tests/*)
endif()
