target_link_libraries(test_row_layouts PRIVATE ops_fixture)
target_link_libraries(test_row_values PRIVATE ops_fixture)

foreach(operation layernorm rmsnorm softmax cross_entropy rotary activation)
  kiln_simulated_test(check_${operation} COMMAND kiln_command check --family ${operation} --rounds 2)
  kiln_simulated_test(check_${operation}_backward COMMAND kiln_command check --family ${operation}_backward --rounds 2)
endforeach()
foreach(operation cross_entropy_fused loss_total scale)
  kiln_simulated_test(check_${operation} COMMAND kiln_command check --family ${operation} --rounds 1)
endforeach()

# Every configuration, forced alone: on peeled rows, on several teams to a block, on one row, and on the largest clusters.
function(check_every name)
  kiln_simulated_test(check_every_${name} COMMAND kiln_command check ${ARGN} --all)
endfunction()
check_every(layernorm layernorm M=129 N=1031 weight=fp32 bias=bf16 mean=fp32)
check_every(layernorm_backward layernorm_backward M=129 N=1031 weight=bf16 grad_weight=fp32 grad_bias=fp32)
check_every(narrow_rmsnorm_backward rmsnorm_backward M=1031 N=40 weight=bf16 grad_weight=fp32)
check_every(wide_rmsnorm_backward rmsnorm_backward M=9 N=20001 dtype=fp32 weight=fp32 grad_weight=fp32)
check_every(one_layernorm_backward layernorm_backward M=1 N=4099 grad_weight=bf16 grad_bias=fp32,strided)
check_every(wide_cross_entropy cross_entropy M=3 V=50257 lse=fp32)
check_every(wide_cross_entropy_fused cross_entropy_fused M=3 V=50257 grad_x=x losses=fp32)
kiln_simulated_test(check_every_wide_softmax COMMAND kiln_command check softmax M=2 N=50257 dtype=fp32 --all
                    ENVIRONMENT KILN_SIMULATOR_GPU=sm_90,132)
