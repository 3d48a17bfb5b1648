cuwarden_module(recover OPTIMIZE_SIZE
  LINK cuwarden::gpu cuwarden::selftest
  SOURCES
    commands.cpp
    plan.cpp
    plan_executor.cpp
    plan_text.cpp
    planner_input.cpp
    recover.cpp
    step_executor.cpp
    undo_log.cpp
  HEADERS
    commands.h
    plan.h
    plan_executor.h
    plan_text.h
    planner_input.h
    recover.h
    step_executor.h
    undo_log.h)
