file(GLOB scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
list(REMOVE_ITEM scripts packaging/test_packages.py)  # `make test-packages` runs it
foreach(script IN LISTS scripts)
  cmake_path(GET script PARENT_PATH area)
  cmake_path(GET script STEM name)
  add_test(NAME e2e.${area}.${name}
           COMMAND ${PYTHON} -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}/${script})
  set_tests_properties(e2e.${area}.${name} PROPERTIES
                       ENVIRONMENT CUWARDEN_BUILD=${PROJECT_BINARY_DIR} LABELS "e2e;${area}")
endforeach()
