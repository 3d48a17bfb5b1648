cuwarden_test(trace
  LINK cuwarden::trace
  SOURCES
    mpi_environment_test.cpp
    trace_test.cpp)
