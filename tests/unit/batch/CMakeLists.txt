cuwarden_test(batch
  LINK cuwarden::batch
  SOURCES
    core/job_table_test.cpp
    core/scheduler_test.cpp
    job_file/gpu_request_test.cpp
    job_file/parser_test.cpp
    job_file/setup_lines_test.cpp
    store/journal_test.cpp
    store/status_test.cpp
    store/store_test.cpp)
