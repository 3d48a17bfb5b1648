# The agent depends on the real driver under a name that each session links to it. This empty library lends that name.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(driver_name SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
set_target_properties(driver_name PROPERTIES OUTPUT_NAME cuwarden-driver)

add_library(agent MODULE
  runtime/agent_state.cpp runtime/api_call.cpp runtime/api_lock.cpp runtime/arguments.cpp runtime/clock.cpp
  runtime/driver_api.cpp runtime/fault_flag.cpp runtime/fault_state.cpp runtime/kernels.cpp runtime/native_stack.cpp
  runtime/peers.cpp runtime/python_stack.cpp runtime/stack_table.cpp runtime/stream_checkpoint.cpp runtime/streams.cpp
  runtime/thread_state.cpp runtime/tool.cpp runtime/wait_history.cpp
  fault/containment.cpp fault/detach.cpp fault/dump_config.cpp fault/dump_receiver.cpp fault/in_flight_kernels.cpp
  fault/segv_handler.cpp
  record/allocations.cpp record/cupy_pool.cpp record/events.cpp record/graph_nodes.cpp
  record/graph_pointers.cpp record/graph_tensors.cpp record/graphs.cpp
  record/rejected_launches.cpp record/tensor_events.cpp record/transports.cpp record/vtable.cpp
  wait/fault_barrier.cpp wait/fence.cpp wait/fence_kernel.cpp wait/graph_fences.cpp wait/idle_context.cpp
  wait/polling.cpp wait/progress.cpp wait/synchronize.cpp
  modules/jit_linker.cpp modules/module_loader.cpp modules/module_registry.cpp
  snapshot/device_buffer.cpp snapshot/memory_map.cpp snapshot/memory_snapshot.cpp snapshot/stream_executor.cpp
  hooks/contexts.cpp hooks/copies.cpp hooks/copy_shapes.cpp hooks/graphs.cpp hooks/hook.cpp hooks/init.cpp
  hooks/launches.cpp hooks/legacy_launches.cpp hooks/memory.cpp hooks/modules.cpp hooks/peers.cpp hooks/pointers.cpp
  hooks/signals.cpp hooks/tool_list.cpp hooks/unlisted_memory.cpp
  loader/late_attach.cpp loader/startup.cpp loader/symbols.cpp)
# Each tool is also named in hooks/tool_list.cpp.
foreach(tool guard sanitize slice verify)
  add_subdirectory(tools/${tool})
endforeach()
target_link_libraries(agent PRIVATE cuwarden::trace cuwarden::code deps::cuda
                      -Wl,--no-as-needed driver_name -Wl,--as-needed)
target_link_options(agent PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-z,defs,-z,nodelete,-z,now LINKER:-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/loader/exports.map)
set_target_properties(agent PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
use_unity_build(agent)
target_compile_options(agent PRIVATE -fno-plt)
target_precompile_headers(agent PRIVATE <base/precompiled.h> <cuda.h>)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  # The generic tuning clears each record with `rep stos`, which is slow to start. Any x86-64 still runs the code.
  target_compile_options(agent PRIVATE -mtune=skylake)
endif()

add_library(audit MODULE loader/audit.cpp)
target_include_directories(audit PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(audit PRIVATE -ffreestanding -fno-exceptions -fno-stack-protector -fno-sanitize=all)
# Every process of a job maps each segment, and there is no relocated data to protect.
target_link_options(audit PRIVATE -nostdlib -fno-sanitize=all LINKER:-z,defs,-z,noseparate-code,-z,norelro)

set_target_properties(agent audit PROPERTIES PREFIX libcuwarden- LIBRARY_OUTPUT_DIRECTORY ${CUWARDEN_LIB})
install(TARGETS agent audit DESTINATION lib/cuwarden)
