kiln_test_library(dispatch_fixture store.c)

file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  target_link_libraries(${name} PRIVATE ops_fixture dispatch_fixture shell)
  add_dependencies(${name} kiln_command)
endforeach()

kiln_simulated_test(example_family COMMAND $<TARGET_FILE:example_family> 600
                    ENVIRONMENT KILN_TUNE_MODE=tuned KILN_FORCE_CACHE_UPDATE=1)
