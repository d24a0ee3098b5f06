# Every tests/<floor>/test_*.c is a cmocka program, linked with the library's code. CTest runs each on the simulator.
# Run by hand, the same program uses the machine's GPU, and skips what needs one if there is none.
find_library(CMOCKA_LIBRARY cmocka REQUIRED)

add_subdirectory(simulator)

# kiln_simulated_test(NAME COMMAND program arguments... [ENVIRONMENT VARIABLE=value...]) adds a run on the simulator.
function(kiln_simulated_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "COMMAND;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set(environment ${simulator_environment} ${test_ENVIRONMENT})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

# kiln_compiled_test(PROGRAM) adds a run with each version of NVRTC, which is skipped unless the loader can find that.
function(kiln_compiled_test program)
  foreach(major 12 13)
    add_test(NAME ${program}_nvrtc_${major} COMMAND ${program})
    set(environment KILN_NVRTC_LIBRARY=libnvrtc.so.${major} KILN_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
    set_tests_properties(${program}_nvrtc_${major} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
  endforeach()
endfunction()

# kiln_test_library(NAME sources...) adds code that several programs share.
function(kiln_test_library name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE kiln_objects)
endfunction()

file(GLOB test_sources CONFIGURE_DEPENDS */test_*.c)
foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE .)
  target_link_libraries(${name} PRIVATE kiln_objects ${CMOCKA_LIBRARY})
  add_dependencies(${name} kiln_simulator)
  kiln_simulated_test(${name} COMMAND ${name})
endforeach()

# The simulator is a Hopper unless told otherwise, and this one is about a T4.
set_property(TEST test_turing APPEND PROPERTY ENVIRONMENT KILN_SIMULATOR_GPU=sm_75)

# A floor's folder may add further runs, and settings for its programs.
file(GLOB floors CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM floors REPLACE /CMakeLists.txt "")
list(REMOVE_ITEM floors simulator)
foreach(floor IN LISTS floors)
  add_subdirectory(${floor})
endforeach()
