cuwarden_module(trace
  LINK cuwarden::core Threads::Threads
  SOURCES
    mpi_environment.cpp
    reader.cpp
    writer.cpp
  HEADERS
    layout.h
    mpi_environment.h
    reader.h
    records.h
    session.h
    snapshot.h
    sticky_errors.h
    writer.h)
