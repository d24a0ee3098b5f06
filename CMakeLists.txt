cmake_minimum_required(VERSION 3.22)
project(kiln VERSION 0.1.0 LANGUAGES C DESCRIPTION "GPU kernels for Transformers, compiled at run time")

option(KILN_TESTS "Build the tests" OFF)
option(KILN_PYTHON "Build the Python package, in python/ under the build folder" OFF)
option(KILN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(KILN_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE -O2)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include(cmake/dependencies.cmake)

add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Wno-missing-field-initializers
                    $<$<BOOL:${KILN_WERROR}>:-Werror>)
if(KILN_SANITIZE)
  add_compile_options(-g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # A call is rehearsed on tensors at address 0, and Clang objects to adding anything to that.
  add_compile_options($<$<C_COMPILER_ID:Clang>:-fno-sanitize=pointer-overflow>)
  add_link_options(-fsanitize=address,undefined)
endif()

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS src/*.cu src/*.cuh)
add_custom_command(
  OUTPUT embedded_sources.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DOUTPUT=embedded_sources.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernel_sources} cmake/embed.cmake)

# The library's code. The command and the tests link it whole, so that they can reach what it does not export.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(kiln_objects OBJECT ${library_sources} embedded_sources.c)
target_include_directories(kiln_objects PUBLIC include src)
target_compile_definitions(kiln_objects PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_objects PUBLIC kiln_dependencies)

include(cmake/exports.cmake)
add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
target_include_directories(kiln PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(kiln PRIVATE kiln_objects)
target_link_options(kiln PRIVATE LINKER:--version-script=${version_script} LINKER:--no-undefined)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${version_script})

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(kiln_command ${command_sources})
target_link_libraries(kiln_command PRIVATE kiln_objects)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)

# The examples see only what a user sees.
file(GLOB example_sources CONFIGURE_DEPENDS examples/*.c)
foreach(source IN LISTS example_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE kiln m)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY examples)
endforeach()

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()

if(KILN_PYTHON)
  add_subdirectory(python)
endif()

if(KILN_TESTS)
  add_executable(bench_launch bench/launch.c)
  target_link_libraries(bench_launch PRIVATE kiln_objects)
  enable_testing()
  add_subdirectory(tests)
endif()
