# Built apart from Ingot, against its installed package. See docs/api.md.
cmake_minimum_required(VERSION 3.22)
project(server CXX)

find_package(ingot 0.1 REQUIRED)
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

add_executable(server main.cpp)
target_link_libraries(server PRIVATE ingot::ingot CUDA::cudart_static Threads::Threads)
