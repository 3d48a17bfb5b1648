"""What the agent records: host stacks, and a trace that outlives its process."""

import json
from pathlib import Path

LAUNCH_FROM_PLUGINS = """
#include <dlfcn.h>
#include <stdio.h>
int main(void) {
  void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context, *module, *kernel;
#define CU(name) ((int (*)())dlsym(cuda, #name))
  CU(cuInit)(0), CU(cuDevicePrimaryCtxRetain)(&context, 0), CU(cuCtxSetCurrent)(context);
  CU(cuModuleLoadData)(&module, "no code");
  for (int i = 0; i < 2; ++i) {
    void* plugin = dlopen(i ? "./second.so" : "./first.so", RTLD_NOW);
    CU(cuModuleGetFunction)(&kernel, module, i ? "chase" : "empty");
    ((void (*)())dlsym(plugin, "run_plugin"))(CU(cuLaunchKernel), kernel);
    dlclose(plugin);
  }
  return CU(cuCtxSynchronize)();
}
"""
PLUGIN = """
void run_plugin(int (*launch_kernel)(), void* kernel) {
  long value = 777;
  void* arguments[] = {&value, &value, &value};
  launch_kernel(kernel, 8, 1, 1, 128, 1, 1, 0, 0L, arguments, 0L);
}
"""


def test_resolves_frames_of_plugin_loaded_at_reused_address(fake):
    for name, padding in (("first", ""), ("second", "int other(int x) { return 3 * x; }")):
        (fake.directory / f"{name}.c").write_text(padding + PLUGIN)
        fake.run_command("cc", "-std=gnu11", "-g", "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so")
    (fake.directory / "host.c").write_text(LAUNCH_FROM_PLUGINS)
    fake.run_command("cc", "-std=gnu11", "host.c", "-o", "host", "-ldl")
    fake.run_cuwarden("run", "--out", fake.output_directory, "--", "./host")
    frame = fake.read_error_finding()["launched_at"][0]
    assert (frame["function"], Path(frame["file"]).name, frame["line"]) == ("run_plugin", "second.c", 5)


def test_trace_survives_sigkill(fake):
    fake.run_steps("alloc a", "ignore-errors", "fault far_read", "sync", "raise 9", flags=["--no-dump"])
    assert "load_at" in json.dumps(fake.read_findings())
