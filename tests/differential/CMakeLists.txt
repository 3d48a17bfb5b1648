# One program for the fake driver and for a real GPU. The fake is used only at link time.
add_executable(differential EXCLUDE_FROM_ALL main.cpp program.cpp worker.cpp)
target_compile_options(differential PRIVATE -O1)
target_link_libraries(differential PRIVATE fake_cuda deps::cuda Threads::Threads)
set_target_properties(differential PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu-cases
                      SKIP_BUILD_RPATH ON)
