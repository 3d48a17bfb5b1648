cuwarden_test(supervise
  LINK cuwarden::supervise
  SOURCES
    history/history_format_test.cpp
    history/run_history_test.cpp
    monitor/cumulative_report_test.cpp
    monitor/hang_detector_test.cpp
    monitor/stall_detector_test.cpp
    monitor/traced_processes_test.cpp
    process/job_request_test.cpp
    process/outcome_test.cpp
    session/driver_locator_test.cpp
    session/session_test.cpp)
