cuwarden_module(batch OPTIMIZE_SIZE
  LINK cuwarden::base cuwarden::gpu cuwarden::selftest cuwarden::supervise SQLite3::SQLite3 ${CMAKE_DL_LIBS}
  SOURCES
    core/job.cpp
    core/job_table.cpp
    core/scheduler.cpp
    execution/attempt_runner.cpp
    execution/batch.cpp
    job_file/gpu_request.cpp
    job_file/parser.cpp
    job_file/setup_lines.cpp
    job_file/shell.cpp
    job_file/shell_syntax.cpp
    job_file/watcher.cpp
    local/gpu_health_monitor.cpp
    local/runner.cpp
    local/worker_pool.cpp
    render/render_json.cpp
    render/render_text.cpp
    render/terminal_display.cpp
    slurm/commands.cpp
    slurm/submitter.cpp
    slurm/task.cpp
    store/file_system.cpp
    store/job_array.cpp
    store/journal.cpp
    store/sqlite.cpp
    store/state_directory.cpp
    store/state_lookup.cpp
    store/status.cpp
    store/store.cpp
  HEADERS
    core/job.h
    core/job_table.h
    core/scheduler.h
    execution/attempt_runner.h
    execution/batch.h
    job_file/gpu_request.h
    job_file/parser.h
    job_file/setup_lines.h
    job_file/shell.h
    job_file/shell_syntax.h
    job_file/watcher.h
    local/gpu_health_monitor.h
    local/worker_pool.h
    render/render.h
    render/terminal_display.h
    slurm/commands.h
    slurm/task.h
    store/file_system.h
    store/job_array.h
    store/journal.h
    store/sqlite.h
    store/state_directory.h
    store/state_lookup.h
    store/status.h
    store/store.h
    store/table.h)
# Otherwise each process that a worker forks would repeat the lazy symbol binding.
target_link_options(cuwarden_batch INTERFACE LINKER:-z,now)

# The hooks find the command at ../../../bin, in the build tree as in an installed one.
set(hooks slurm/hooks/common.sh slurm/hooks/epilog slurm/hooks/health-check)
foreach(hook IN LISTS hooks)
  cmake_path(GET hook FILENAME name)
  configure_file(${hook} ${PROJECT_BINARY_DIR}/share/cuwarden/slurm/${name} COPYONLY)
endforeach()
install(PROGRAMS ${hooks} DESTINATION share/cuwarden/slurm)
