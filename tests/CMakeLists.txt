# Every tests/<floor>/test_*.c is a cmocka program, linked with the library's code and with tests/support/.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
file(GLOB test_sources CONFIGURE_DEPENDS */test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} ${support_sources})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE kiln_objects ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
endforeach()
