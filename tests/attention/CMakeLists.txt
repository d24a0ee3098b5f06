target_link_libraries(test_attention PRIVATE ops_fixture)
kiln_simulated_test(test_attention_sm86 COMMAND test_attention "*(gpu)" ENVIRONMENT KILN_SIMULATOR_GPU=sm_86,2
                    KILN_SIMULATOR_SEED=1)

# Every configuration, forced alone on a call that fills no tile and wraps every ring.
kiln_simulated_test(check_every_attention_backward COMMAND kiln_command check attention_backward B=1 S=329 T=300 H=2 G=1
                    causal=1 --all ENVIRONMENT KILN_SIMULATOR_SEED=4)
kiln_simulated_test(check_every_attention_decode COMMAND kiln_command check attention_decode B=3 S=2 P=200 T=16 W=60 H=4
                    G=2 page_table=int32 --all ENVIRONMENT KILN_SIMULATOR_SEED=5)
