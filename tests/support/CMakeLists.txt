kiln_test_library(shell shell.c)
