add_library(fake_nvml SHARED EXCLUDE_FROM_ALL nvml.cpp)
set_target_properties(fake_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 CXX_VISIBILITY_PRESET default
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake)
target_include_directories(fake_nvml PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(fake_nvml PRIVATE -O0)
target_link_libraries(fake_nvml PRIVATE deps::cuda)
target_link_options(fake_nvml PRIVATE LINKER:--exclude-libs,ALL)
add_dependencies(fake_driver fake_nvml)

# Linked ahead of the base library, this replaces its system.cpp.
add_library(fake_system OBJECT EXCLUDE_FROM_ALL system.cpp)
target_link_libraries(fake_system PRIVATE cuwarden::base)

# The command itself, but unable to reach the real /proc, /sys, tools or processes.
add_executable(cuwarden-sandboxed EXCLUDE_FROM_ALL $<TARGET_OBJECTS:fake_system>)
target_link_libraries(cuwarden-sandboxed PRIVATE cuwarden::cli)
set_target_properties(cuwarden-sandboxed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CUWARDEN_BIN})
add_dependencies(tests cuwarden-sandboxed)
