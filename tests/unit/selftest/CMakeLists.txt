cuwarden_test(selftest
  LINK cuwarden::code cuwarden::selftest
  SOURCES
    check_command_test.cpp
    check_report_test.cpp
    functional_units_test.cpp
    images_test.cpp
    json_test.cpp
    kernels/arithmetic_test.cpp
    sanitizer_cases_test.cpp
    sensors_test.cpp
    tensor_reference_test.cpp
    validation_test.cpp)
target_compile_definitions(selftest_test PRIVATE NVCC="${NVCC}")
target_compile_options(selftest_test PRIVATE -Wno-unknown-pragmas)
