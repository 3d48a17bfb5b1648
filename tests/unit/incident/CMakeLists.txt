cuwarden_test(incident
  LINK cuwarden::diagnose
  SOURCES
    collect/access_filter_test.cpp
    collect/collect_test.cpp
    collect/source_lines_test.cpp
    collect/trace_filter_test.cpp
    store/serialization_test.cpp
    store/store_test.cpp)
add_dependencies(incident_test properties_fixtures)
target_compile_definitions(incident_test PRIVATE PROPERTIES_CUBINS="${PROJECT_BINARY_DIR}/kernel_properties")
