# The native half of a Java program, for tests/e2e/run/test_jvm.py.
find_program(JAVAC javac)
if(NOT JAVAC)
  return()
endif()
file(REAL_PATH ${JAVAC} javac_file)
cmake_path(SET jdk NORMALIZE ${javac_file}/../..)

add_library(solver MODULE EXCLUDE_FROM_ALL solver.cpp)
target_include_directories(solver SYSTEM PRIVATE ${jdk}/include ${jdk}/include/linux)
target_compile_options(solver PRIVATE -g)
target_link_libraries(solver PRIVATE deps::cuda fake_cuda)
set_target_properties(solver PROPERTIES SKIP_BUILD_RPATH ON)

add_custom_command(
  OUTPUT demo/Solver.class
  COMMAND ${JAVAC} -d . ${CMAKE_CURRENT_SOURCE_DIR}/demo/Solver.java
  DEPENDS demo/Solver.java)
add_custom_target(jni DEPENDS solver demo/Solver.class)
add_dependencies(tests jni)
