# The example sees only the public header and the shared library, as a user's program does.
enable_language(CXX)
set(example ${PROJECT_SOURCE_DIR}/examples/transformer.c)
configure_file(${example} transformer.cpp COPYONLY)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "-Wall;-Wextra;-Wpedantic;-Wno-missing-field-initializers;-Werror")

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

kiln_simulated_test(test_plans_in_another_order COMMAND test_plans ENVIRONMENT KILN_SIMULATOR_SEED=1)
kiln_simulated_test(test_plans_sm86 COMMAND test_plans ENVIRONMENT KILN_SIMULATOR_GPU=sm_86 KILN_SIMULATOR_SEED=1)
foreach(arch sm_86 sm_100 sm_120)
  kiln_simulated_test(test_packed_products_${arch} COMMAND test_packing products* ENVIRONMENT KILN_SIMULATOR_GPU=${arch})
endforeach()
kiln_simulated_test(check_transformer_sm86 COMMAND kiln_command check --family transformer_whole_sm80 --rounds 1
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_86)
kiln_simulated_test(check_every_transformer COMMAND kiln_command check transformer B=3 S=50 D=32 H=2 F=64 layers=1 x=fp32
                    mask=bool --all)

# This one needs the real NVRTC, so it does not run on the simulator.
add_executable(compile_plans compile_plans.c)
target_include_directories(compile_plans PRIVATE ..)
target_link_libraries(compile_plans PRIVATE kiln_objects)
kiln_compiled_test(compile_plans)

# The linear loss: made-up calls, and one with all that a chunk can do, whose tokens do not merge.
kiln_simulated_test(check_linear_loss COMMAND kiln_command check --family linear_cross_entropy_products --rounds 1)
kiln_simulated_test(check_linear_loss_in_chunks
                    COMMAND kiln_command check linear_cross_entropy_backward M=5x30 V=203 K=64 chunk_size=64 bias=fp32
                            target=int64,padded class_weight=fp32 label_smoothing=0.1 softcap=4 z_loss=0.01
                            grad_x=padded grad_weight=dense grad_bias=dense)

# At full size it asks for certain configurations of the GEMM, which must still exist.
add_test(NAME explain_linear_loss COMMAND kiln_command explain linear_cross_entropy M=16384 V=128256 K=2048 loss=fp32
                                          sum_grad_x=fp32 sum_grad_weight=fp32 --target sm_90)
set_tests_properties(explain_linear_loss PROPERTIES PASS_REGULAR_EXPRESSION "tile_n=192 consumers=2 schedule=1 cluster_m=2"
                                                    FAIL_REGULAR_EXPRESSION "cluster_m=1")
