# A project of its own, which uses an installed Kiln: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(gemm LANGUAGES CXX)

find_package(kiln 0.1 REQUIRED)
add_executable(gemm gemm.cpp)
target_link_libraries(gemm PRIVATE kiln::kiln)
