kiln_test_library(ops_fixture fixture.c)

file(GLOB sources CONFIGURE_DEPENDS test_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  target_link_libraries(${name} PRIVATE ops_fixture)
endforeach()

kiln_simulated_test(test_op_context_on_two_gpus COMMAND test_op_context ENVIRONMENT KILN_SIMULATOR_GPUS=2)
kiln_simulated_test(test_gemm_ragged_on_sm_103 COMMAND test_gemm_ragged ENVIRONMENT KILN_SIMULATOR_GPU=sm_103)

# Every build compiles the fuzz target; one with Clang and -fsanitize=fuzzer-no-link also links it.
kiln_test_library(expression_target fuzz_expression.c)
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz_expression)
  target_link_libraries(fuzz_expression PRIVATE expression_target kiln_objects -fsanitize=fuzzer)
endif()
