# An object library, because nothing references a subcommand's static Registration. --help lists them in this order.
add_library(cuwarden_cli OBJECT
  adopt.cpp
  batch.cpp
  check.cpp
  checkpoint_state.cpp
  decompressor.cpp
  explain.cpp
  explain_input.cpp
  gpu_helper.cpp
  history.cpp
  input_stream.cpp
  inspect.cpp
  main.cpp
  recover.cpp
  run.cpp
  run_options.cpp
  status.cpp)
add_library(cuwarden::cli ALIAS cuwarden_cli)
target_link_libraries(cuwarden_cli PUBLIC cuwarden::batch cuwarden::recover cuwarden::supervise deps::compression
                                   PRIVATE CLI11::CLI11)
target_compile_definitions(cuwarden_cli PRIVATE CUWARDEN_VERSION="${PROJECT_VERSION}")
reuse_precompiled_header(cuwarden_cli size)
use_unity_build(cuwarden_cli)

add_executable(cuwarden)
target_link_libraries(cuwarden PRIVATE cuwarden::cli)
set_target_properties(cuwarden PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CUWARDEN_BIN})
install(TARGETS cuwarden DESTINATION bin)
