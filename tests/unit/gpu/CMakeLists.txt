cuwarden_test(gpu
  LINK fake_system cuwarden::gpu
  SOURCES
    device/inventory_test.cpp
    health/history_test.cpp
    xid/kernel_log_test.cpp
    xid/log_sources_test.cpp
    xid/xid_table_test.cpp
    xid/xid_test.cpp)
