cmake_minimum_required(VERSION 4.4)

# Defaults, which must precede project().
set(CMAKE_BUILD_TYPE Release CACHE STRING "The build configuration")
set(CMAKE_CXX_FLAGS_RELEASE -O2 CACHE STRING "The compiler flags of the Release configuration")

project(cuwarden VERSION 0.1.0 LANGUAGES CXX)

option(CUWARDEN_TESTS "Provide the 'tests' target, the GPU tests and the benchmarks" ON)
option(CUWARDEN_UNITY_BUILD "Compile several source files as one translation unit" ON)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/PrecompiledHeaders.cmake)
include(cmake/Targets.cmake)

add_precompiled_header(speed)
# On a typical file, -Os generates code in a third of the time that -O2 takes.
add_precompiled_header(size OPTIONS $<$<CONFIG:Release>:-Os>)

foreach(module core base trace code agent symbols dump gpu selftest incident finding diagnose report recover supervise batch cli)
  add_subdirectory(src/${module})
endforeach()

if(CUWARDEN_TESTS)
  enable_testing()
  add_custom_target(tests)
  add_precompiled_header(debug HEADERS <fstream> <sstream> OPTIONS -O0)
  add_precompiled_header(gtest HEADERS <gmock/gmock.h> <rapidcheck.h> OPTIONS -O0 LINK GTest::gmock rapidcheck)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
add_subdirectory(packaging)
