foreach(operation layernorm rmsnorm softmax cross_entropy rotary activation)
  kiln_simulated_test(check_${operation} COMMAND kiln_command check --family ${operation})
  kiln_simulated_test(check_${operation}_backward COMMAND kiln_command check --family ${operation}_backward)
endforeach()
