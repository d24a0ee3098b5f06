target_link_libraries(test_command PRIVATE shell)
add_dependencies(test_command kiln_command)
target_compile_definitions(test_command PRIVATE KILN_COMMAND="$<TARGET_FILE:kiln_command>")
