add_library(nvml_stand_in MODULE nvml_stand_in.c)
target_include_directories(nvml_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/include)
add_dependencies(test_race nvml_stand_in)
target_compile_definitions(test_race PRIVATE NVML_STAND_IN="$<TARGET_FILE:nvml_stand_in>")
