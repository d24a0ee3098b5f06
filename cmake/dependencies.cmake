# Each dependency is the system's if there is one, and otherwise a pinned release.
include(FetchContent)

add_library(kiln_dependencies INTERFACE)
find_package(Threads REQUIRED)
target_link_libraries(kiln_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)

# The shared Jansson, since distributions' static ones are not position-independent.
find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY libjansson.so)
if(JANSSON_INCLUDE_DIR AND JANSSON_LIBRARY)
  target_include_directories(kiln_dependencies SYSTEM INTERFACE ${JANSSON_INCLUDE_DIR})
  target_link_libraries(kiln_dependencies INTERFACE ${JANSSON_LIBRARY})
else()
  message(STATUS "Jansson is not installed (libjansson-dev): fetching it")
  set(CMAKE_POLICY_DEFAULT_CMP0063 NEW) # so that its symbols are hidden too
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # so that the variables below settle its options
  set(CMAKE_POLICY_VERSION_MINIMUM 3.10)
  set(JANSSON_BUILD_DOCS OFF)
  set(JANSSON_EXAMPLES OFF)
  set(JANSSON_INSTALL OFF)
  set(JANSSON_WITHOUT_TESTS ON)
  FetchContent_Declare(jansson GIT_REPOSITORY https://github.com/akheron/jansson.git GIT_TAG v2.14.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(jansson)
  set_target_properties(jansson PROPERTIES C_EXTENSIONS ON)
  target_include_directories(kiln_dependencies SYSTEM INTERFACE ${jansson_BINARY_DIR}/include)
  target_link_libraries(kiln_dependencies INTERFACE jansson)
endif()

# Only xxHash's header is used, with XXH_INLINE_ALL.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(STATUS "xxHash is not installed (libxxhash-dev): fetching it")
  FetchContent_Declare(xxhash GIT_REPOSITORY https://github.com/Cyan4973/xxHash.git GIT_TAG v0.8.3 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(xxhash)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()
target_include_directories(kiln_dependencies SYSTEM INTERFACE ${XXHASH_INCLUDE_DIR})
