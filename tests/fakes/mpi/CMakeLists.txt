add_library(fake_mpi MODULE EXCLUDE_FROM_ALL mpi.cpp)
target_link_libraries(fake_mpi PRIVATE deps::cuda fake_cuda)
target_compile_options(fake_mpi PRIVATE -O0)
set_target_properties(fake_mpi PROPERTIES OUTPUT_NAME mpi SUFFIX .so.40 SKIP_BUILD_RPATH ON
                                          LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake)
add_dependencies(fake_driver fake_mpi)
