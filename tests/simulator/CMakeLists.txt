# The simulator: one library that stands in for both the CUDA driver and NVRTC. docs/kernels.md describes it.

# Kernels are checked through GCC's instrumentation, whichever compiler builds Kiln.
find_program(KILN_SIMULATOR_COMPILER gcc REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS driver/*.c machine/*.c)
add_library(kiln_simulator SHARED ${sources})
target_include_directories(kiln_simulator PRIVATE . ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(
  kiln_simulator PRIVATE _GNU_SOURCE SIMULATOR_COMPILER="${KILN_SIMULATOR_COMPILER}"
                         SIMULATOR_TWINS="${CMAKE_CURRENT_SOURCE_DIR}" SIMULATOR_LIBRARY="$<TARGET_FILE:kiln_simulator>")
target_link_libraries(kiln_simulator PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

# It is never sanitised, since it switches stacks and must load into any process, and always optimised, since it sees
# every access of a kernel. Faults are placed by following frame pointers.
set(flags -O2 -flto -Wno-psabi -fno-sanitize=all -fno-omit-frame-pointer -fno-strict-aliasing -ffp-contract=fast)
target_compile_options(kiln_simulator PRIVATE ${flags} -fno-semantic-interposition)
target_link_options(kiln_simulator PRIVATE ${flags} LINKER:-Bsymbolic LINKER:--no-undefined)
set_source_files_properties(machine/fiber.c PROPERTIES COMPILE_OPTIONS -fno-lto)

# Kiln's cache knows nothing of the twins or of how they are compiled, so its folder is named by their hash.
file(GLOB kernel_inputs CONFIGURE_DEPENDS ptx/*.cuh driver/compiler.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_inputs})
set(hash "")
foreach(input IN LISTS kernel_inputs)
  file(READ ${input} text)
  string(MD5 hash "${hash}${text}")
endforeach()
string(SUBSTRING ${hash} 0 12 hash)

set(KILN_SIMULATOR_CACHES ${CMAKE_CURRENT_BINARY_DIR} CACHE PATH "Where simulated kernels are kept; builds may share it")

set(library ${CMAKE_CURRENT_BINARY_DIR}/libkiln_simulator.so)
# Simulated times mean nothing and take long, so only calls that ask for it are tuned. The tests check untried
# families themselves.
set(simulator_environment KILN_TUNE_MODE=static KILN_DRIVER_LIBRARY=${library} KILN_NVRTC_LIBRARY=${library}
                          KILN_TRUST_UNTRIED=1
                          KILN_CACHE_DIR=${KILN_SIMULATOR_CACHES}/cache-${hash})
set(simulator_environment ${simulator_environment} PARENT_SCOPE)

# `build/tests/simulate COMMAND...` runs any command on the simulator.
list(JOIN simulator_environment "' '" settings)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/tests/simulate CONTENT "#!/bin/sh\nexec env '${settings}' \"$@\"\n"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
