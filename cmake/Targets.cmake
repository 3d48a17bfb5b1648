# The build tree has the installed layout, so the command finds the agent at ../lib/cuwarden in both.
set(CUWARDEN_BIN ${PROJECT_BINARY_DIR}/bin)
set(CUWARDEN_LIB ${PROJECT_BINARY_DIR}/lib/cuwarden)

# Compiles the sources of each directory of `target` as one translation unit. Most of the compile time is template
# instantiation, which they then share. Names in their anonymous namespaces must be distinct.
function(use_unity_build target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${CUWARDEN_UNITY_BUILD} UNITY_BUILD_MODE GROUP
                        UNITY_BUILD_RELOCATABLE ON)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH directory)
    cmake_path(GET directory FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Defines the library cuwarden::NAME from SOURCES and HEADERS. LINK lists its dependencies. OPTIMIZE_SIZE is for a
# module without hot loops, which then compiles faster.
function(cuwarden_module name)
  cmake_parse_arguments(PARSE_ARGV 1 arg OPTIMIZE_SIZE "" "LINK;SOURCES;HEADERS")
  set(target cuwarden_${name})
  add_library(${target} STATIC EXCLUDE_FROM_ALL ${arg_SOURCES})
  add_library(cuwarden::${name} ALIAS ${target})
  target_sources(${target} PUBLIC FILE_SET HEADERS BASE_DIRS ${PROJECT_SOURCE_DIR}/src FILES ${arg_HEADERS})
  target_link_libraries(${target} PUBLIC ${arg_LINK})
  use_unity_build(${target})
  if(arg_OPTIMIZE_SIZE)
    reuse_precompiled_header(${target} size)
  else()
    reuse_precompiled_header(${target} speed)
  endif()
endfunction()

# Defines the GoogleTest program NAME_test from SOURCES. LINK lists its dependencies.
function(cuwarden_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "LINK;SOURCES")
  add_executable(${name}_test EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main rapidcheck)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  use_unity_build(${name}_test)
  reuse_precompiled_header(${name}_test gtest)
  add_dependencies(tests ${name}_test)
  # Tests open their fixtures by relative path.
  add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/fixtures)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
endfunction()
