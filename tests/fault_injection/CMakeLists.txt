# The command, with a fault injector between `cuwarden check` and the driver. See tests/gpu/self_test.py.
add_executable(cuwarden-injected EXCLUDE_FROM_ALL selftest_injector.cpp)
target_link_libraries(cuwarden-injected PRIVATE cuwarden::cli)
target_link_options(cuwarden-injected PRIVATE LINKER:--wrap=dlsym)
reuse_precompiled_header(cuwarden-injected debug)
set_target_properties(cuwarden-injected PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CUWARDEN_BIN})
add_dependencies(tests cuwarden-injected)

# build/bit-flip/libcuda.so.1, for the tests of --verify-kernels. The empty library provides the name of its dependency.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(wrapped-driver SHARED EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
add_library(bit_flip_driver MODULE EXCLUDE_FROM_ALL bit_flip_driver.cpp)
target_link_libraries(bit_flip_driver PRIVATE deps::cuda -Wl,--no-as-needed wrapped-driver -Wl,--as-needed)
target_link_options(bit_flip_driver PRIVATE LINKER:-Bsymbolic)
set_target_properties(bit_flip_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 SKIP_BUILD_RPATH ON
                                                 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bit-flip)
add_dependencies(tests bit_flip_driver)
