# The case harness on the simulator, a run for each operation: `ctest -R check_gemm`.
foreach(operation add convert embedding pool gemm quantize column_sum linear linear_backward mlp mlp_backward attention
                  attention_backward attention_decode)
  kiln_simulated_test(check_${operation} COMMAND kiln_command check --family ${operation} --rounds 2)
endforeach()

# The small kernels around a mixture's products. Their general families run below, and test_moe_layers has the layers.
foreach(family moe_route_held moe_route_backward_held moe_sort_warps moe_offsets_warps moe_unsort_warps
               moe_combine_vector moe_activation_vector moe_activation_backward_vector)
  kiln_simulated_test(check_${family} COMMAND kiln_command check --family ${family} --rounds 1)
endforeach()

# An older GPU, other values, and another order of the simulator's threads.
foreach(family general softmax_vector gemm_fp32)
  kiln_simulated_test(check_${family}_on_sm_75 COMMAND kiln_command check --family ${family} --rounds 1 --seed 1
                      ENVIRONMENT KILN_SIMULATOR_GPU=sm_75 KILN_SIMULATOR_SEED=1)
endforeach()

# The GEMMs on mma.sync, within 99 KB of shared memory.
kiln_simulated_test(check_gemm_on_sm_86 COMMAND kiln_command check --family "gemm sm80" --rounds 1 --seed 4
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_86 KILN_SIMULATOR_SEED=4)
kiln_simulated_test(check_gemm_on_sm_89 COMMAND kiln_command check --family "sm89 tile_n=128" --rounds 1 --seed 7
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_89 KILN_SIMULATOR_SEED=7)
kiln_simulated_test(check_gemm_on_sm_120 COMMAND kiln_command check --family sm120 --rounds 1 --seed 5
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_120 KILN_SIMULATOR_SEED=5)

# The GEMM on tcgen05.
kiln_simulated_test(check_gemm_on_sm_100 COMMAND kiln_command check --family sm100 --rounds 1 --seed 6
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_100 KILN_SIMULATOR_SEED=6)

# A sample of cases on an RTX 3060, an A100, an RTX 5090 and a B200.
foreach(gpu sm_86,28 sm_80,108 sm_120,170 sm_100,148)
  string(REGEX REPLACE ",.*" "" arch ${gpu})
  kiln_simulated_test(check_sample_on_${arch} COMMAND test_generations sample ENVIRONMENT KILN_SIMULATOR_GPU=${gpu})
endforeach()

# Every configuration, forced alone on a shape that fills no tile.
kiln_simulated_test(check_every_gemm COMMAND kiln_command check gemm M=129 N=1031 K=72 out=padded --all
                    ENVIRONMENT KILN_SIMULATOR_SEED=2)
kiln_simulated_test(check_every_attention COMMAND kiln_command check attention B=1 S=129 T=1031 H=1 D=64 causal=1 --all
                    ENVIRONMENT KILN_SIMULATOR_SEED=3)
kiln_simulated_test(check_every_add COMMAND kiln_command check add N=129x1031 --all)

# This one needs the real NVRTC, so it does not run on the simulator.
add_executable(compile_kernels compile_kernels.c)
target_link_libraries(compile_kernels PRIVATE kiln_objects)
kiln_compiled_test(compile_kernels)
