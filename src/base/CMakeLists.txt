cuwarden_module(base
  LINK cuwarden::core nlohmann_json::nlohmann_json Threads::Threads
  SOURCES
    errors.cpp
    file_lock.cpp
    files.cpp
    invoking_user.cpp
    json.cpp
    paths.cpp
    procfs.cpp
    secret_names.cpp
    secrets.cpp
    subprocess.cpp
    system.cpp
    text.cpp
  HEADERS
    enum_names.h
    errors.h
    exit_status.h
    file_lock.h
    files.h
    hash.h
    invoking_user.h
    json.h
    paths.h
    precompiled.h
    print.h
    procfs.h
    recovery_action.h
    secret_names.h
    secrets.h
    subprocess.h
    system.h
    text.h)

# The tests link their own definitions instead of this object file's.
set_source_files_properties(system.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
