cuwarden_test(base
  LINK cuwarden::base
  SOURCES
    file_lock_test.cpp
    files_test.cpp
    json_test.cpp
    paths_test.cpp
    procfs_test.cpp
    secrets_test.cpp
    subprocess_test.cpp
    text_test.cpp)
