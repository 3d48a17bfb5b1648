# libFuzzer entry points. The `tests` target compiles them with any compiler. Linking and running them needs clang 22:
#   cmake --preset fuzz && cmake --build --preset fuzz && build/fuzz/tests/fuzz/ptx_fuzz CORPUS_DIRECTORY
add_custom_target(fuzzers)

# Defines the program NAME_fuzz from NAME.cpp. Further arguments are its libraries.
function(cuwarden_fuzzer name)
  add_library(${name}_fuzz_object OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(${name}_fuzz_object PUBLIC ${ARGN})
  add_dependencies(tests ${name}_fuzz_object)
  add_executable(${name}_fuzz EXCLUDE_FROM_ALL)
  target_link_libraries(${name}_fuzz PRIVATE ${name}_fuzz_object -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzz)
endfunction()

cuwarden_fuzzer(fatbin cuwarden::code)
cuwarden_fuzzer(ptx cuwarden::code)
cuwarden_fuzzer(kernel_log cuwarden::gpu)
cuwarden_fuzzer(cubin cuwarden::code cuwarden::symbols)
cuwarden_fuzzer(checked_kernel cuwarden::code)
cuwarden_fuzzer(dump cuwarden::diagnose)
cuwarden_fuzzer(trace cuwarden::trace)
cuwarden_fuzzer(job_file cuwarden::batch)
