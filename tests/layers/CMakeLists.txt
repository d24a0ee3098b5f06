# The example sees only the public header and the shared library, as a user's program does.
enable_language(CXX)
set(example ${PROJECT_SOURCE_DIR}/examples/transformer.c)
configure_file(${example} transformer.cpp COPYONLY)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra;-Wpedantic;-Werror")

add_executable(example_c ${example})
add_executable(example_cxx ${CMAKE_CURRENT_BINARY_DIR}/transformer.cpp)
foreach(name example_c example_cxx)
  set_target_properties(${name} PROPERTIES C_STANDARD 11 CXX_STANDARD 17 CXX_EXTENSIONS OFF)
  target_link_libraries(${name} PRIVATE kiln m)
  kiln_simulated_test(${name} COMMAND $<TARGET_FILE:${name}>)
endforeach()
add_test(NAME example_on_this_machine COMMAND example_c)

target_compile_definitions(test_run PRIVATE KILN_COMMAND="$<TARGET_FILE:kiln_command>")
add_dependencies(test_run kiln_command)
