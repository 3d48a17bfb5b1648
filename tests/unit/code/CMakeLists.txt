cuwarden_test(code
  LINK cuwarden::code cuwarden::base
  SOURCES
    analysis/kernel_properties_test.cpp
    analysis/liveness_test.cpp
    analysis/pointer_origin_test.cpp
    analysis/read_modify_write_test.cpp
    analysis/register_recovery_test.cpp
    analysis/value_use_test.cpp
    container/cubin_test.cpp
    container/fatbin_test.cpp
    container/module_variables_test.cpp
    sass/encoder_test.cpp
    sass/instruction_test.cpp
    transform/checked_kernel_test.cpp
    transform/exit_barrier_test.cpp
    transform/grid_slicing_test.cpp
    transform/hazard_checker.cpp
    transform/overflow_probes_test.cpp
    transform/probe_execution_test.cpp
    transform/uninit_probes_test.cpp
    transform/warp_interpreter.cpp)

set(built ${CMAKE_CURRENT_BINARY_DIR}/built)
set(source ${PROJECT_SOURCE_DIR}/tests/fixtures/code/kernels.cu)
nvcc_command(${built}/kernels.ptx ${source} -ptx -arch=compute_75 -lineinfo)
nvcc_command(${built}/debug.ptx ${source} -ptx -arch=compute_75 -G)
nvcc_command(${built}/kernels.fatbin ${source} -fatbin -arch=sm_90 -Xfatbin -compress-all)
add_custom_target(code_fixtures DEPENDS ${built}/kernels.fatbin ${built}/kernels.ptx ${built}/debug.ptx)
add_dependencies(code_test code_fixtures)
target_compile_definitions(code_test PRIVATE BUILT="${built}" CUDA_BIN="${CUDA_ROOT}/bin" NVDISASM="${NVDISASM}")

# The end-to-end tests of --verify-kernels use these too.
set(source ${PROJECT_SOURCE_DIR}/tests/fixtures/code/kernel_properties.cu)
set(properties_directory ${PROJECT_BINARY_DIR}/kernel_properties)
foreach(sm 75 90 120)
  nvcc_command(${properties_directory}/sm_${sm}.cubin ${source} -cubin -arch=sm_${sm} -lineinfo)
  list(APPEND properties_cubins ${properties_directory}/sm_${sm}.cubin)
endforeach()
nvcc_command(${properties_directory}/debug.cubin ${source} -cubin -arch=sm_90 -G -DWITH_VARIABLES)
add_custom_target(properties_fixtures DEPENDS ${properties_cubins} ${properties_directory}/debug.cubin)
add_dependencies(code_test properties_fixtures)
target_compile_definitions(code_test PRIVATE PROPERTIES_CUBINS="${properties_directory}")

set(source ${PROJECT_SOURCE_DIR}/tests/fixtures/code/instruction_forms.cu)
set(cubins ${CMAKE_CURRENT_BINARY_DIR}/cubins)
foreach(sm 75 80 89 90 100 120)
  nvcc_command(${cubins}/sm_${sm}.cubin ${source} -cubin -arch=sm_${sm})
  target_sources(code_test PRIVATE ${cubins}/sm_${sm}.cubin)
endforeach()
target_compile_definitions(code_test PRIVATE CUBINS="${cubins}")

set(source ${PROJECT_SOURCE_DIR}/tests/fixtures/code/checked_kernels.cu)
set(checked_directory ${CMAKE_CURRENT_BINARY_DIR}/checked)
foreach(sm 75 80 89 90 100 120)
  string(REPLACE 90 90a architecture ${sm})
  nvcc_command(${checked_directory}/sm_${sm}.cubin ${source} -cubin -arch=sm_${architecture})
  list(APPEND checked_cubins ${checked_directory}/sm_${sm}.cubin)
endforeach()
nvcc_command(${checked_directory}/debug.cubin ${source} -cubin -arch=sm_90 -G)
# Separate compilation gives each device function its own section.
nvcc_command(${built}/relocatable.cubin ${source} -cubin -arch=sm_90 -rdc=true)
add_custom_command(
  OUTPUT ${checked_directory}/linked.cubin
  COMMAND ${CUDA_ROOT}/bin/nvlink -arch=sm_90 ${built}/relocatable.cubin -o ${checked_directory}/linked.cubin
  DEPENDS ${built}/relocatable.cubin
  VERBATIM)
add_custom_target(checked_fixtures
  DEPENDS ${checked_cubins} ${checked_directory}/debug.cubin ${checked_directory}/linked.cubin)
add_dependencies(code_test checked_fixtures)
target_compile_definitions(code_test PRIVATE CHECKED_CUBINS="${checked_directory}")

set(source ${PROJECT_SOURCE_DIR}/tests/fixtures/code/interpreted_kernels.cu)
set(interpreted_directory ${CMAKE_CURRENT_BINARY_DIR}/interpreted)
foreach(sm 75 90 120)
  nvcc_command(${interpreted_directory}/interpreted_${sm}.cubin ${source} -cubin -arch=sm_${sm})
  target_sources(code_test PRIVATE ${interpreted_directory}/interpreted_${sm}.cubin)
endforeach()
target_compile_definitions(code_test PRIVATE INTERPRETED_CUBINS="${interpreted_directory}")

set(uses_directory ${CMAKE_CURRENT_BINARY_DIR}/value_uses)
foreach(sm 75 90 120)
  nvcc_command(${uses_directory}/uses_${sm}.cubin ${PROJECT_SOURCE_DIR}/tests/fixtures/code/value_uses.cu -cubin -arch=sm_${sm})
  target_sources(code_test PRIVATE ${uses_directory}/uses_${sm}.cubin)
endforeach()
target_compile_definitions(code_test PRIVATE VALUE_USE_CUBINS="${uses_directory}")
