add_library(ops_fixture OBJECT fixture.c)
target_include_directories(ops_fixture PRIVATE ..)
target_link_libraries(ops_fixture PRIVATE kiln_objects)

file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  target_link_libraries(${name} PRIVATE ops_fixture)
endforeach()

kiln_simulated_test(test_op_context_on_two_gpus COMMAND test_op_context ENVIRONMENT KILN_SIMULATOR_GPUS=2)
kiln_simulated_test(test_gemm_ragged_on_sm_103 COMMAND test_gemm_ragged ENVIRONMENT KILN_SIMULATOR_GPU=sm_103)

# Every build compiles the fuzz target; one with Clang and -fsanitize=fuzzer-no-link also links it.
add_library(expression_target OBJECT fuzz_expression.c)
target_include_directories(expression_target PRIVATE ..)
target_link_libraries(expression_target PRIVATE kiln_objects)
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz_expression)
  target_link_libraries(fuzz_expression PRIVATE expression_target kiln_objects -fsanitize=fuzzer)
endif()
