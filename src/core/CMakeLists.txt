# Header-only types that every module may use, including the agent.
add_library(cuwarden_core INTERFACE)
add_library(cuwarden::core ALIAS cuwarden_core)
target_sources(cuwarden_core INTERFACE FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/src FILES
  address_range.h
  bytes.h
  descriptor_passing.h
  dim3.h
  environment.h
  fill_pattern.h
  one_of.h
  parameter.h
  round_up.h
  suppression.h)
