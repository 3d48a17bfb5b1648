cuwarden_module(dump
  LINK cuwarden::base cuwarden::code cuwarden::symbols
  SOURCES
    instrumented_code.cpp
    module.cpp
    reader.cpp
    state.cpp
    section_index.cpp
    trim.cpp
  HEADERS
    dump.h
    instrumented_code.h
    module.h
    reader.h
    state.h
    section_index.h)
