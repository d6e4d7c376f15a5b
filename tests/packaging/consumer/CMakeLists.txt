# An outside project, which takes Ingot in the way that -DHOW names.
cmake_minimum_required(VERSION 3.22)
project(consumer C CXX)

if(HOW STREQUAL package)
  find_package(ingot 0.1 REQUIRED)
elseif(HOW STREQUAL subdirectory)
  add_subdirectory(${FROM} _deps/ingot-build)  # where FetchContent builds, so that a test can use its objects
else()
  include(FetchContent)
  FetchContent_Declare(ingot GIT_REPOSITORY ${FROM} GIT_TAG main)
  FetchContent_MakeAvailable(ingot)
endif()

add_executable(from_cxx from_cxx.cpp)
target_link_libraries(from_cxx PRIVATE ingot::ingot)

add_executable(from_cxx11 from_cxx11.cpp)
set_target_properties(from_cxx11 PROPERTIES CXX_STANDARD 11)
target_link_libraries(from_cxx11 PRIVATE ingot::c)

if(TARGET ingot::cli)
  add_custom_target(prewarm ALL COMMAND ingot::cli prewarm --arch sm_90 --op grouped_fp8_gemm
                                       --cache-dir ${PROJECT_BINARY_DIR}/cache)
endif()
