cuwarden_test(agent
  LINK cuwarden::trace
  SOURCES
    record/address_table_test.cpp
    runtime/clock_test.cpp
    tools/sanitize/buffer_map_test.cpp
    tools/slice/grid_partition_test.cpp)
target_sources(agent_test PRIVATE
  ${PROJECT_SOURCE_DIR}/src/agent/runtime/clock.cpp ${PROJECT_SOURCE_DIR}/src/agent/tools/sanitize/buffer_map.cpp)
