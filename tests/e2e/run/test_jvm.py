"""A Java program that calls CUDA through JNI (tests/jni)."""

import pytest
from fake_machine import BUILD

JNI = BUILD / "tests/jni"
pytestmark = pytest.mark.skipif(not JNI.exists(), reason="the build found no JDK")


def run_java(fake, *arguments, flags=()):
    # With -Xcheck:jni, the JVM warns of any change to its signal handlers.
    jvm = ["java", "-Xcheck:jni", f"-Djava.library.path={JNI}", "-cp", JNI]
    return fake.run_cuwarden("run", "--out", fake.output_directory, *flags, "--", *jvm, "demo.Solver", *arguments)


def test_preserves_jvm_signal_handlers(fake):
    result = run_java(fake, "busy", 200)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "error 0\nhandlers untouched\noverflow caught\n"


def test_fault_report_names_native_method(fake):
    result = run_java(fake, "failed_assert", 777)
    assert result.returncode == 70 and "demo.Solver.launchKernel" in result.stderr
    assert result.stdout == "error 710\nhandlers untouched\noverflow caught\n"


def test_hang_report_names_native_method(fake):
    result = run_java(fake, "busy", 15000, flags=["--hang-timeout", "1s", "--no-dump"])
    assert result.returncode == 124 and "demo.Solver.launchKernel" in result.stderr
