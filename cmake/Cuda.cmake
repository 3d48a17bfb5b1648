# NVIDIA's tools and headers: from the wheels that pip's build or scripts/setup installed, else from the toolkit.
# nvcc runs through custom commands, since CMake's CUDA language does not accept the wheels' layout.
file(GLOB wheels ${PROJECT_SOURCE_DIR}/.tools/lib/python*/site-packages/nvidia/cu13)
find_program(NVCC nvcc HINTS ${wheels}/bin PATH_SUFFIXES nvidia/cu13/bin REQUIRED)
file(REAL_PATH ${NVCC} nvcc_file)
cmake_path(SET CUDA_ROOT NORMALIZE ${nvcc_file}/../..)
find_program(NVDISASM nvdisasm HINTS ${CUDA_ROOT}/bin ${wheels}/bin)
find_path(NVML_INCLUDE nvml.h HINTS ${CUDA_ROOT}/include ${wheels}/include REQUIRED)
find_program(PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.tools/bin)

# Headers only: the driver and NVML are loaded at run time.
add_library(deps::cuda INTERFACE IMPORTED GLOBAL)
target_include_directories(deps::cuda SYSTEM INTERFACE ${CUDA_ROOT}/include ${NVML_INCLUDE})
target_link_libraries(deps::cuda INTERFACE ${CMAKE_DL_LIBS})

# nvcc 13.0 accepts GCC only up to version 15. A newer nvcc would emit PTX that driver 580 cannot load, so the check is
# disabled and nvcc_compatibility.h covers the differences.
set(NVCC_HOST_OPTIONS -ccbin ${CMAKE_CXX_COMPILER} -allow-unsupported-compiler)

# Makes OUTPUT from SOURCE. Further arguments go to nvcc.
function(nvcc_command output source)
  cmake_path(ABSOLUTE_PATH source)
  cmake_path(GET output FILENAME name)
  cmake_path(GET output PARENT_PATH output_directory)
  file(MAKE_DIRECTORY ${output_directory})
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${NVCC} ${NVCC_HOST_OPTIONS} -Xcompiler=-include,${PROJECT_SOURCE_DIR}/cmake/nvcc_compatibility.h -std=c++20
            -I${PROJECT_SOURCE_DIR}/src -L${CUDA_ROOT}/lib -MD -MF ${name}.d ${source} -o ${output} ${ARGN}
    DEPENDS ${source}
    DEPFILE ${name}.d
    VERBATIM)
endfunction()

set(CUWARDEN_TEST_ARCH 90 CACHE STRING "The GPU that the GPU tests and the benchmark are built for: 90 means sm_90")
