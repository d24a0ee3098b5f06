# Every target first installs what it needs: see scripts/setup.
VENV ?= .venv
JOBS ?= $(shell nproc)
MAKEFLAGS += --no-print-directory
export VENV := $(abspath $(VENV))
export PATH := $(VENV)/bin:$(PATH)

# Puts the NVRTC that pip installed, if any, where the loader looks.
WITH_NVRTC := scripts/with-nvrtc
TEST_OPTIONS := -DKILN_TESTS=ON $(CMAKE_OPTIONS)

.PHONY: build run test bench lint clean build-all build-sanitized
.NOTPARALLEL:

build:
	@scripts/setup build
	cmake -S . -B build $(CMAKE_OPTIONS)
	cmake --build build -j $(JOBS) --target kiln_command example_transformer example_llama

run: build
	$(WITH_NVRTC) build/examples/transformer

build-all:
	@scripts/setup test
	cmake -S . -B build $(TEST_OPTIONS) -DKILN_PYTHON=ON -DPython_EXECUTABLE="$(VENV)/bin/python"
	cmake --build build -j $(JOBS)

build-sanitized:
	@scripts/setup ctest
	cmake -S . -B build/sanitized $(TEST_OPTIONS) -DKILN_SANITIZE=ON -DKILN_SIMULATOR_CACHES="$(CURDIR)/build/tests/simulator"
	cmake --build build/sanitized -j $(JOBS)

test: build-all build-sanitized
	PYTHONPATH=build/python $(WITH_NVRTC) python scripts/run_tests.py --jobs $(JOBS) build build/sanitized

bench: build-all
	PYTHONPATH=build/python python -m bench

lint: build-all
	@scripts/setup lint
	JOBS=$(JOBS) scripts/lint build

clean:
	rm -rf build
