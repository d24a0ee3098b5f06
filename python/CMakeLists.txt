# The Python package: laid out in python/kiln under the build folder, and installed from there into a wheel.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('tvm_ffi').submodule_search_locations[0])"
  OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h PATHS ${tvm_ffi}/include ${tvm_ffi}/3rdparty/dlpack/include NO_DEFAULT_PATH)
if(NOT DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "dlpack.h comes from a Python package: ${Python_EXECUTABLE} -m pip install apache-tvm-ffi")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(kiln_extension MODULE ${extension_sources})
target_compile_definitions(kiln_extension PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(kiln_extension PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(kiln_extension SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(kiln_extension PRIVATE kiln Python::Module)
set_target_properties(
  kiln_extension PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
                            BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

# Copies rather than links, so that the folder can be moved to another machine.
file(GLOB python_sources CONFIGURE_DEPENDS kiln/*.py kiln/*.pyi kiln/py.typed)
file(GLOB bench_sources CONFIGURE_DEPENDS kiln/bench/*.py)
add_custom_target(
  kiln_python ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${python_sources} $<TARGET_SONAME_FILE:kiln>
          $<TARGET_FILE:kiln_command> ${package}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${package}/bench
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${bench_sources} ${package}/bench)
add_dependencies(kiln_python kiln_extension kiln_command)

if(SKBUILD)
  install(DIRECTORY ${package} DESTINATION . USE_SOURCE_PERMISSIONS)
endif()
