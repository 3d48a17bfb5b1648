cuwarden_module(finding OPTIMIZE_SIZE
  LINK cuwarden::base cuwarden::trace
  SOURCES
    finding.cpp
    formatting.cpp
  HEADERS
    descriptions.h
    finding.h
    formatting.h
    kind.h
    kind_details.h)
