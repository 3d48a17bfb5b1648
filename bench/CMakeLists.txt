foreach(program workloads sanitize_kernels)
  nvcc_command(${CMAKE_CURRENT_BINARY_DIR}/${program} ${program}.cu -O2 -lineinfo -arch=sm_${CUWARDEN_TEST_ARCH}
               -Xcompiler=-static-libstdc++,-static-libgcc)
endforeach()
add_custom_target(bench DEPENDS workloads sanitize_kernels)

add_executable(incident-bench EXCLUDE_FROM_ALL incident.cpp)
target_link_libraries(incident-bench PRIVATE cuwarden::report)
target_include_directories(incident-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)

add_executable(rewrite-bench EXCLUDE_FROM_ALL
  rewrite.cpp ${PROJECT_SOURCE_DIR}/tests/unit/code/transform/hazard_checker.cpp)
target_link_libraries(rewrite-bench PRIVATE cuwarden::code cuwarden::base)
target_include_directories(rewrite-bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(rewrite-bench PRIVATE NVDISASM="${NVDISASM}")
