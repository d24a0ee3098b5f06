# The kernels under tests/ are embedded as the library's are, under another name.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ../*.cu ../*.cuh)
add_custom_command(
  OUTPUT probe_sources.c
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/tests -DOUTPUT=probe_sources.c
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${kernels} ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/probe_sources.c
                            PROPERTIES COMPILE_DEFINITIONS kiln_sources=probe_sources)

kiln_test_library(probe probe.c probe_sources.c)
foreach(name test_ptx test_mma test_tensor_memory test_simulator_driver test_simulator_faults)
  target_link_libraries(${name} PRIVATE probe)
endforeach()

kiln_simulated_test(test_ptx_sm75 COMMAND test_ptx ENVIRONMENT KILN_SIMULATOR_GPU=sm_75 KILN_SIMULATOR_SEED=1)
kiln_simulated_test(test_mma_sm80 COMMAND test_mma ENVIRONMENT KILN_SIMULATOR_GPU=sm_80 KILN_SIMULATOR_SEED=1)
