# Each release's client sees its own header, and this build's library. tests/python/test_promises.py runs it.
file(GLOB clients CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */client.c)
foreach(client IN LISTS clients)
  get_filename_component(release ${client} DIRECTORY)
  add_executable(client_${release} ${client})
  target_link_libraries(client_${release} PRIVATE kiln m)
endforeach()
