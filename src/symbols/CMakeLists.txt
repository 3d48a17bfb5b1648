cuwarden_module(symbols
  LINK cuwarden::base elfutils::elfutils
  SOURCES
    dwarf.cpp
    frame.cpp
    gpu_symbolizer.cpp
    host_symbolizer.cpp
    line_table.cpp
    demangle.cpp
  HEADERS
    dwarf.h
    frame.h
    gpu_symbolizer.h
    host_symbolizer.h
    line_table.h
    demangle.h)
