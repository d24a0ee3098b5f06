# Each dependency is the system's if there is one, and otherwise a pinned release.
include(FetchContent)

add_library(kiln_dependencies INTERFACE)
find_package(Threads REQUIRED)
target_link_libraries(kiln_dependencies INTERFACE Threads::Threads ${CMAKE_DL_LIBS} m)

find_path(JANSSON_INCLUDE_DIR jansson.h)
find_library(JANSSON_LIBRARY jansson)
target_link_libraries(kiln_dependencies INTERFACE ${JANSSON_LIBRARY})
