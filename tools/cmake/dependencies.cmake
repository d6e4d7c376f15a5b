include(FetchContent)

# The system's package if there is one, and otherwise that commit.
macro(ingot_find_or_fetch name version debian_package repository commit)
  find_package(${name} ${version} QUIET)
  if(NOT ${name}_FOUND AND NOT TARGET ${name}::${name})
    message(STATUS "Fetching ${name}; installing ${debian_package} would spare that")
    FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository} GIT_TAG ${commit} SOURCE_SUBDIR none)
    FetchContent_MakeAvailable(${name})
    string(TOLOWER ${name} fetched)
    add_library(${name}::${name} INTERFACE IMPORTED)
    target_include_directories(${name}::${name} INTERFACE ${${fetched}_SOURCE_DIR}/include)
    set(${name}_FETCHED ON)
  endif()
endmacro()

ingot_find_or_fetch(fmt 9 libfmt-dev fmtlib/fmt 40626af88bd7df9a5fb80be7b25ac85b122d6c21)  # 11.2.0
ingot_find_or_fetch(nlohmann_json 3.11 nlohmann-json3-dev nlohmann/json 9cca280a4d0ccf0c08f47a99aa71d1b0e52f8d03)  # 3.11.3
if(INGOT_BUILD_CLI)
  ingot_find_or_fetch(CLI11 2.1 libcli11-dev CLIUtils/CLI11 4160d259d961cd393fd8d67590a8c7d210207348)  # 2.5.0
endif()

add_library(ingot_fmt INTERFACE)
if(fmt_FETCHED)
  target_compile_definitions(ingot_fmt INTERFACE FMT_HEADER_ONLY)
endif()
if(INGOT_SELF_CONTAINED AND TARGET fmt::fmt-header-only)
  target_link_libraries(ingot_fmt INTERFACE fmt::fmt-header-only)
else()
  target_link_libraries(ingot_fmt INTERFACE fmt::fmt)
endif()

find_package(Threads REQUIRED)

# Only NVIDIA's headers are needed to build; their libraries are opened at run time.
set(INGOT_CUDA_ROOT "" CACHE PATH "A CUDA toolkit, a conda prefix, or the nvidia/cu13 folder of NVIDIA's wheels")
find_program(INGOT_NVCC nvcc)
cmake_path(GET INGOT_NVCC PARENT_PATH nvcc_folder)
# pip puts the wheels that it fetched for the build on CMAKE_PREFIX_PATH. A toolkit goes first.
set(cuda_roots ${INGOT_CUDA_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} $ENV{CONDA_PREFIX} ${nvcc_folder}/..
               /usr/local/cuda /opt/cuda ${CMAKE_PREFIX_PATH})
set(cuda_suffixes include targets/x86_64-linux/include targets/sbsa-linux/include extras/CUPTI/include
                  nvidia/cu13/include)

add_library(ingot_cuda_headers INTERFACE)
foreach(header cuda nvrtc nvtx3/nvToolsExt)
  cmake_path(GET header FILENAME name)
  find_path(INGOT_${name}_INCLUDE_DIR ${header}.h HINTS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes} NO_CMAKE_PATH)
  if(NOT INGOT_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "${header}.h was not found. Set INGOT_CUDA_ROOT, or run tools/run.sh, which installs it.")
  endif()
  target_include_directories(ingot_cuda_headers SYSTEM INTERFACE ${INGOT_${name}_INCLUDE_DIR})
endforeach()

add_library(ingot_cupti_headers INTERFACE)
find_path(INGOT_cupti_INCLUDE_DIR cupti_activity.h HINTS ${cuda_roots} PATH_SUFFIXES ${cuda_suffixes} NO_CMAKE_PATH)
if(INGOT_cupti_INCLUDE_DIR)
  # PyTorch brings CUPTI's wheel, but not all that its headers include.
  include(CheckIncludeFileCXX)
  set(CMAKE_REQUIRED_INCLUDES ${INGOT_cupti_INCLUDE_DIR} ${INGOT_cuda_INCLUDE_DIR})
  check_include_file_cxx(cupti_activity.h INGOT_CUPTI_COMPILES)
  unset(CMAKE_REQUIRED_INCLUDES)
endif()
if(INGOT_CUPTI_COMPILES)
  target_include_directories(ingot_cupti_headers SYSTEM INTERFACE ${INGOT_cupti_INCLUDE_DIR})
  target_compile_definitions(ingot_cupti_headers INTERFACE INGOT_HAVE_CUPTI)
else()
  message(STATUS "CUPTI's headers were not found, so `ingot bench` will time with events")
endif()
