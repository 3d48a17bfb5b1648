cuwarden_test(dump
  LINK cuwarden::dump
  SOURCES
    filter_test.cpp
    instrumented_code_test.cpp
    reader_test.cpp
    trim_test.cpp)
