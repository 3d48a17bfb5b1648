JOBS ?= $(shell nproc)
# scripts/setup installs CMake here if the system's is too old.
export PATH := $(CURDIR)/.tools/cmake/cmake/data/bin:$(PATH)

.PHONY: all setup test lint demo wheel deb test-packages clean

all: build/build.ninja
	cmake --build --preset default -j $(JOBS)

test: build/build.ninja
	cmake --build --preset default -j $(JOBS) --target all tests
	@scripts/setup-slurm
	ctest --preset default -j $(JOBS)

lint: | setup
	scripts/lint

demo: all
	@examples/demo

wheel: | setup
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) packaging/build-wheel

deb: wheel
	packaging/build-deb dist/cuwarden-*.whl

test-packages: deb build/build.ninja
	cmake --build --preset default -j $(JOBS) --target fake_driver
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .tools/bin/pytest tests/e2e/packaging/test_packages.py

build/build.ninja: | setup
	cmake --preset default

setup:
	@scripts/setup

clean:
	rm -rf build dist
