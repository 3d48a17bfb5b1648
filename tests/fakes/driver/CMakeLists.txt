set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake)
# The programs find the driver through LD_LIBRARY_PATH, as users' programs do.
set(CMAKE_SKIP_BUILD_RPATH ON)

add_library(fake_cuda SHARED EXCLUDE_FROM_ALL
  capture.cpp
  checkpoint.cpp
  context.cpp
  copy.cpp
  device.cpp
  entry.cpp
  fault.cpp
  graph.cpp
  kernels/basic.cpp
  kernels/captured.cpp
  kernels/pinned_writes.cpp
  kernels/rewritten.cpp
  kernels/selftest.cpp
  kernels/verify.cpp
  mapping.cpp
  memory.cpp
  memory_operations.cpp
  module.cpp
  per_thread.cpp
  queue.cpp
  stream.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(fake_cuda PRIVATE FAKE_DUMPS="${PROJECT_SOURCE_DIR}/tests/fixtures/dumps")
reuse_precompiled_header(fake_cuda debug)
target_link_libraries(fake_cuda PRIVATE cuwarden::selftest deps::cuda Threads::Threads)
set_source_files_properties(kernels/selftest.cpp PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
target_link_options(fake_cuda PRIVATE LINKER:-Bsymbolic LINKER:--exclude-libs,ALL LINKER:-z,nodelete LINKER:-z,defs)

foreach(program cuda-script cuda-script-dlopen)
  add_executable(${program} EXCLUDE_FROM_ALL program/main.cpp program/cuda_steps.cpp)
  target_compile_options(${program} PRIVATE -O0 -g)
  target_link_libraries(${program} PRIVATE deps::cuda Threads::Threads)
endforeach()
target_link_libraries(cuda-script PRIVATE fake_cuda)
target_compile_definitions(cuda-script-dlopen PRIVATE LOOK_UP_DRIVER)

add_library(load-time-binding MODULE EXCLUDE_FROM_ALL program/load_time_binding.cpp)
target_link_libraries(load-time-binding PRIVATE fake_cuda deps::cuda)

add_custom_target(fake_driver DEPENDS fake_cuda load-time-binding cuda-script cuda-script-dlopen differential)
add_dependencies(tests fake_driver)
