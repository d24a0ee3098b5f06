list(FILTER command_sources EXCLUDE REGEX "/main.c$")
add_library(readers OBJECT readers.c command.c scratch.c ${command_sources})
target_include_directories(readers PUBLIC ..)
target_link_libraries(readers PUBLIC kiln_objects)
target_link_libraries(test_corpus PRIVATE readers)
target_compile_definitions(test_corpus PRIVATE CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# Every build compiles the fuzz target; one with Clang and -fsanitize=fuzzer-no-link also links it.
add_library(readers_target OBJECT fuzz_readers.c)
target_link_libraries(readers_target PRIVATE readers)
if(CMAKE_C_FLAGS MATCHES fuzzer-no-link)
  add_executable(fuzz_readers)
  target_link_libraries(fuzz_readers PRIVATE readers_target readers kiln_objects -fsanitize=fuzzer)
endif()
