# The GPU regression suite. Its cases are linked into a few programs, in build/gpu-cases.
set(output_directory ${PROJECT_BINARY_DIR}/gpu-cases)
set(driver_directories /usr/local/nvidia/lib64:/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}:/usr/lib64:/usr/lib/wsl/lib)

set(default_flags -arch=sm_${CUWARDEN_TEST_ARCH} -lineinfo)
set(flags_per_thread ${default_flags} --default-stream per-thread)
set(flags_device_code ${default_flags} --jump-table-density=10)
set(flags_dlopen ${default_flags} -DDRIVER_DIRECTORIES="${driver_directories}")
set(flags_compressed ${default_flags} -Xfatbin=-compress-all)
set(flags_jit -arch=compute_${CUWARDEN_TEST_ARCH} -lineinfo)
set(flags_no_lineinfo -arch=sm_${CUWARDEN_TEST_ARCH})
set(flags_debug -arch=sm_${CUWARDEN_TEST_ARCH} -G)
set(flags_debug_bounds ${flags_debug})

# Adds the object made from SOURCE to the program's list. Further arguments go to nvcc.
function(add_case_object program source)
  string(MAKE_C_IDENTIFIER ${program}_${source} object)
  nvcc_command(${CMAKE_CURRENT_BINARY_DIR}/${object}.o ${source} -c -g -O1 -I${CMAKE_CURRENT_SOURCE_DIR}/cases
               -diag-suppress=177 ${ARGN})
  set(objects_${program} ${objects_${program}} ${CMAKE_CURRENT_BINARY_DIR}/${object}.o PARENT_SCOPE)
endfunction()

set(sources
  cases/correct/cublas.cu
  cases/correct/device_code.cu
  cases/correct/dlopen.cu
  cases/correct/driver.cu
  cases/correct/driver_ordering.cu
  cases/correct/early_exits.cu
  cases/correct/full_gpu.cu
  cases/correct/graphs.cu
  cases/correct/memory.cu
  cases/correct/per_thread.cu
  cases/correct/pointers.cu
  cases/correct/processes.cu
  cases/correct/rejected_calls.cu
  cases/correct/streams.cu
  cases/correct/unused_values.cu
  cases/fault/addresses.cu
  cases/fault/assertions.cu
  cases/fault/calls.cu
  cases/fault/debug.cu
  cases/fault/driver_fault.cu
  cases/fault/driver_masked_faults.cu
  cases/fault/masked_faults.cu
  cases/fault/masked_graph_faults.cu
  cases/fault/kinds.cu
  cases/fault/no_lineinfo.cu
  cases/fault/source_locations.cu
  cases/guard/compressed.cu
  cases/guard/cublas_overruns.cu
  cases/guard/exit_barriers.cu
  cases/guard/jit.cu
  cases/guard/lifetimes.cu
  cases/guard/memory_errors.cu
  cases/guard/reads.cu
  cases/guard/writes.cu
  cases/hang/hangs.cu
  cases/sanitize/bounds.cu
  cases/sanitize/debug_bounds.cu
  cases/sanitize/index_overflow.cu
  cases/sanitize/instructions.cu
  cases/sanitize/launches.cu
  cases/sanitize/uninitialized.cu)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  set(program static)
  if(stem MATCHES "^(cublas|driver)")
    set(program ${CMAKE_MATCH_1})
  endif()
  if(NOT flags_${stem})
    set(flags_${stem} ${default_flags})
  endif()
  add_case_object(${program} ${source} ${flags_${stem}})
endforeach()
add_case_object(rpath cases/correct/driver.cu ${default_flags} -DWITH_RPATH)

add_library(case_main OBJECT EXCLUDE_FROM_ALL cases/main.cpp)
foreach(program static cublas driver rpath)
  add_executable(cases-${program} EXCLUDE_FROM_ALL ${objects_${program}})
  target_link_libraries(cases-${program} PRIVATE case_main Threads::Threads ${CMAKE_DL_LIBS} rt)
  target_link_directories(cases-${program} PRIVATE ${CUDA_ROOT}/lib ${CUDA_ROOT}/lib64)
  set_target_properties(cases-${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${output_directory} SKIP_BUILD_RPATH ON)
endforeach()
target_link_libraries(cases-static PRIVATE cudart_static)
target_link_libraries(cases-cublas PRIVATE :libcudart.so.13 :libcublas.so.13)
target_link_options(cases-cublas PRIVATE LINKER:-rpath,${CUDA_ROOT}/lib:${CUDA_ROOT}/lib64:/usr/local/cuda/lib64)
# The fake driver is used only at link time.
target_link_libraries(cases-driver PRIVATE fake_cuda cudart_static)
target_link_libraries(cases-rpath PRIVATE fake_cuda cudart_static)
target_link_options(cases-rpath PRIVATE LINKER:--disable-new-dtags,-rpath,${driver_directories})

add_custom_target(gpu-cases DEPENDS cases-static cases-cublas cases-driver cases-rpath)

# The cases of verify.py: with machine code, and with only PTX for the driver to compile.
add_case_object(verify_cubin verify/cases.cu ${default_flags})
add_case_object(verify_ptx verify/cases.cu -arch=compute_75 -lineinfo)
foreach(code cubin ptx)
  add_executable(verify-${code} EXCLUDE_FROM_ALL ${objects_verify_${code}})
  target_link_libraries(verify-${code} PRIVATE case_main cudart_static Threads::Threads ${CMAKE_DL_LIBS} rt)
  target_link_directories(verify-${code} PRIVATE ${CUDA_ROOT}/lib ${CUDA_ROOT}/lib64)
  set_target_properties(verify-${code} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${output_directory} SKIP_BUILD_RPATH ON)
  add_dependencies(gpu-cases verify-${code} bit_flip_driver)
endforeach()
