cuwarden_test(diagnose
  LINK cuwarden::diagnose
  SOURCES
    analyzers/failed_calls_test.cpp
    analyzers/fault_test.cpp
    analyzers/hang_test.cpp
    analyzers/hardware_test.cpp
    analyzers/memory_usage_test.cpp
    analyzers/stale_graph_test.cpp
    diagnose_test.cpp
    error_text_test.cpp
    queries/address_classifier_test.cpp
    queries/arguments_test.cpp
    queries/frames_test.cpp
    site/candidate_threads_test.cpp
    site/fault_site_test.cpp
    site/thread_groups_test.cpp)
