cuwarden_test(report
  LINK cuwarden::report
  SOURCES
    json_test.cpp
    markup_test.cpp
    report_test.cpp
    text_test.cpp)
