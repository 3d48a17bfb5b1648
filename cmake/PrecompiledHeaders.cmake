# GCC accepts a precompiled header only with the code generation options that it was built with, so each variant is a
# header together with its options.

# Defines `variant`: base/precompiled.h and HEADERS, compiled with OPTIONS and the include directories of LINK.
function(add_precompiled_header variant)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;OPTIONS;LINK")
  set(target cuwarden_pch_${variant})
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/empty.cpp)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${target} PRIVATE ${arg_LINK})
  # -fPIC overrides the -fPIE of an executable that reuses the header.
  target_compile_options(${target} PRIVATE -fPIC ${arg_OPTIONS})
  # A name in angle brackets keeps absolute paths out of the header, so that checkouts can share ccache entries.
  target_precompile_headers(${target} PRIVATE <base/precompiled.h> ${arg_HEADERS})
endfunction()

# Compiles `target` with the header and the options of `variant`.
function(reuse_precompiled_header target variant)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE $<TARGET_PROPERTY:cuwarden_pch_${variant},COMPILE_OPTIONS>)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} REUSE_FROM cuwarden_pch_${variant})
  endif()
endfunction()
