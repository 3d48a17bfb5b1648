cuwarden_test(symbols
  LINK cuwarden::symbols cuwarden::code
  SOURCES
    demangle_test.cpp
    frame_test.cpp
    gpu_symbolizer_test.cpp
    host_symbolizer_test.cpp)

set(built ${CMAKE_CURRENT_BINARY_DIR})
nvcc_command(${built}/lineinfo.cubin samples/inlined.cu -cubin -arch=sm_90 -lineinfo)
nvcc_command(${built}/debug.cubin samples/inlined.cu -cubin -arch=sm_90 -G)
target_sources(symbols_test PRIVATE ${built}/lineinfo.cubin ${built}/debug.cubin)

add_library(symbols_sample SHARED EXCLUDE_FROM_ALL samples/library.cpp)
target_compile_options(symbols_sample PRIVATE -g -O2)
target_link_options(symbols_sample PRIVATE LINKER:--build-id)
target_link_libraries(symbols_test PRIVATE symbols_sample ${CMAKE_DL_LIBS})
target_compile_definitions(symbols_test PRIVATE BUILT="${built}" OBJCOPY="${CMAKE_OBJCOPY}")
