target_sources(agent PRIVATE
  buffer_map.cpp checked_graph.cpp checked_launch.cpp findings.cpp framework_pools.cpp kernel_variant.cpp
  pattern_fill.cpp probe_memory.cpp pytorch_tensors.cpp quarantine.cpp record_description.cpp sampler.cpp sanitize.cpp)
