"""The agent wraps the driver that a process would load natively, and exports only that driver's functions."""

import shlex
import shutil

import pytest
from fake_machine import BUILD
from requirements import needs_audit


def compile_program(fake, source, *options):
    (fake.directory / "program.c").write_text(source)
    link = f"-L{BUILD}/fake", "-Wl,--no-as-needed", "-lcuda", "-ldl"
    result = fake.run_command("cc", "-g", "-pthread", "program.c", "-o", "program", *options, *link)
    assert result.returncode == 0, result.stderr
    return fake.directory / "program"


PROBE = """
#include <dlfcn.h>
#include <stdio.h>
__attribute__((weak)) int cuMemcpyBatchAsync_v2(void), cuMemAlloc_v2(void);
int main(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  printf("%d %d ", cuMemcpyBatchAsync_v2 != 0, cuMemAlloc_v2 != 0);
  printf("%d ", dlsym(driver, "cuMemcpyBatchAsync_v2") != 0);
  printf("%d ", dlerror() != 0);
  printf("%d\\n", dlsym(driver, "cuMemAlloc_v2") != 0);
}
"""


def test_hides_function_that_driver_lacks(fake):
    program = compile_program(fake, PROBE)
    assert fake.run_command(program).stdout == fake.run_cuwarden("run", "--", program).stdout == "0 1 0 1 1\n"


# Prints the paths of the libraries that define an unhooked function and a hooked one.
PRINT_LIBRARY_PATHS = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int cuInit(unsigned), cuDeviceGetCount(int*);
int main(void) {
  Dl_info driver, entry;
  dladdr(dlsym(RTLD_DEFAULT, "cuDeviceGetCount"), &driver), dladdr(dlsym(RTLD_DEFAULT, "cuInit"), &entry);
  printf("%s %s\\n", realpath(driver.dli_fname, 0), realpath(entry.dli_fname, 0));
  return cuInit(0);
}
"""


@needs_audit
@pytest.mark.parametrize("route", ["appended", "prepended", "runpath"])
def test_wraps_driver_selected_by_job(fake, route):
    job_driver = fake.directory / "compat/libcuda.so.1"
    job_driver.parent.mkdir()
    shutil.copy(BUILD / "fake/libcuda.so.1", job_driver)
    options = ["-Wl,--enable-new-dtags,-rpath,$ORIGIN/compat"] if route == "runpath" else []
    program = compile_program(fake, PRINT_LIBRARY_PATHS, *options)
    # The session directory comes first. Without the fake driver's directory, the job has only its own driver.
    session = "${LD_LIBRARY_PATH%%:*}"
    path = {
        "appended": f"{session}:{job_driver.parent}",
        "prepended": f"{job_driver.parent}:$LD_LIBRARY_PATH",
        "runpath": session,
    }
    result = fake.run_cuwarden("run", "--", "sh", "-c", f"LD_LIBRARY_PATH={path[route]} exec {program}")
    assert (result.stdout, result.stderr) == (f"{job_driver} {BUILD}/lib/cuwarden/libcuwarden-agent.so\n", "")


THREADS = """
#include <pthread.h>
#include <stddef.h>
typedef unsigned long long DevicePointer;
int cuInit(unsigned), cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*), cuCtxSynchronize(void);
int cuMemAlloc_v2(DevicePointer*, size_t), cuMemFree_v2(DevicePointer);
int cuModuleLoadData(void**, const void*), cuModuleGetFunction(void**, void*, const char*);
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**);
void *context, *module, *kernel;
void* run_worker(void* unused) {
  cuCtxSetCurrent(context);
  for (int index = 0; index < 100; ++index) {
    DevicePointer buffer;
    cuMemAlloc_v2(&buffer, 1024), cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0);
    cuCtxSynchronize(), cuMemFree_v2(buffer);
  }
  return unused;
}
int main(void) {
  cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context);
  cuModuleLoadData(&module, "x"), cuModuleGetFunction(&kernel, module, "empty");
  pthread_t threads[4];
  for (int index = 0; index < 4; ++index) pthread_create(&threads[index], 0, run_worker, 0);
  for (int index = 0; index < 4; ++index) pthread_join(threads[index], 0);
}
"""


@pytest.mark.parametrize("flags", [[], ["--guard"]], ids=str)
def test_thread_sanitizer_reports_no_race(fake, flags):
    program = compile_program(fake, THREADS, "-fsanitize=thread")
    for _ in range(5):
        result = fake.run_cuwarden("run", *flags, "--", program)
        assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("uses_cuda", [False, True])
def test_valgrind_reports_no_error(fake, uses_cuda):
    program = compile_program(fake, THREADS) if uses_cuda else "true"
    result = fake.run_cuwarden("run", "--", "valgrind", "-q", "--error-exitcode=9", program)
    assert (result.returncode, result.stderr) == (0, "")


@needs_audit
def test_traces_script_that_resets_library_path(fake):
    reset = f"LD_LIBRARY_PATH={shlex.quote(fake.env['LD_LIBRARY_PATH'])}"
    fake.run_cuwarden("run", "--out", fake.output_directory, "--", "env", reset, fake.program, "fault far_read", "sync")
    assert fake.read_error_finding()["kernel"] == "load_at"


@pytest.mark.parametrize("size", [16, 3000, 5000, 500_000])
def test_starts_program_with_large_tls_once(fake, size):
    (fake.directory / "big.c").write_text(f"__thread char big[{size}]; char* get_buffer(void) {{ return big; }}")
    fake.run_command("cc", "-shared", "-fPIC", "-ftls-model=initial-exec", "big.c", "-o", "big.so")
    preloaded = "env", f"LD_PRELOAD={fake.directory}/big.so", fake.program
    result = fake.run_cuwarden(
        "run", "--out", fake.output_directory, "--", *preloaded, "say up", "fault far_read", "sync"
    )
    assert result.stdout.count("up") == 1 and fake.read_error_finding()["kernel"] == "load_at"
