# Each target installs what it needs: Debian packages with apt-get, the rest into .venv.
#
#   make         the command, the compiler's library, the Python module and SparseFlow, under build/
#   make demo    compile a DLRM, show what was fused, check it and time it
#   make tutorial      build what docs/tutorial.md runs
#   make conformance   run the node test cases of the `onnx` package
#   make gpu-bundle    an archive that tests and times the kernels on a machine with a GPU
#   make gpu-models    check four models on this machine's GPU, or else on the emulator
#   make rules   synthesize the sharding rules of the built-in ops again, and their page
#   make check-install   install it in each way, and use it from an empty folder
#   make test-torch    the back end of torch.compile, on PyTorch's samples and on whole models
#   make sanitize      the tests under AddressSanitizer, UBSan and ThreadSanitizer
#   make fuzz    libFuzzer on each reader of files, for FUZZ_SECONDS each
#   make test    make lint    make format    make bench    make clean

PYTHON ?= python3
# CI turns this on. A newer compiler's new warning should not stop anyone else's build.
WERROR ?= OFF
ROUTES ?= wheel git cmake-install fetch-content
FUZZ_SECONDS ?= 600
GPU_TARGETS ?= cuda:sm_90a rocm:gfx942
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CCACHE_SLOPPINESS := pch_defines,time_macros
# With paths made relative, the build of the wheel finds what this one has compiled.
export CCACHE_BASEDIR := $(CURDIR)

LAYERS := runtime dsl schedules ops fusion sharding generators frontends
SOURCES = $(shell find $(LAYERS) tests bench examples -name '*.h' -o -name '*.c' -o -name '*.cpp')
DLRM := build/models/dlrm.onnx
FUSEWRIGHT := build/bin/fusewright

.PHONY: all demo test sanitize fuzz check-install conformance rules lint format bench gpu-bundle
.PHONY: tutorial test-torch gpu-models clean packages test-packages
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: build/build.ninja
	cmake --build build --target fusewright_cli _core sparseflow sparseflow_shared

demo: build/build.ninja $(DLRM)
	cmake --build build --target fusewright_cli
	$(FUSEWRIGHT) explain $(DLRM)
	$(FUSEWRIGHT) verify $(DLRM) --dim batch=128
	@printf 'unfused: ' && $(FUSEWRIGHT) bench $(DLRM) --dim batch=128 --no-fusion
	@printf 'fused:   ' && $(FUSEWRIGHT) bench $(DLRM) --dim batch=128

tutorial: build/build.ninja
	cmake --build build --target fusewright_cli tutorial service

test: test-packages .venv/test.installed
	cmake --build build
	ctest --test-dir build --output-on-failure --parallel 2

test-torch bench: export PYTHONPATH := $(CURDIR)/build/python
test-torch: all .venv/test.installed .venv/bench.installed
	cmake --build build --target example_ops
	pytest tests/pytorch

# Halide and LLVM allocate so often that recording deep stacks would take much of the time.
sanitize fuzz: export ASAN_OPTIONS ?= malloc_context_size=4
# Otherwise Halide compiles on a stack of its own, which AddressSanitizer cannot follow.
sanitize fuzz: export HL_COMPILER_STACK_SIZE := 0
sanitize: build-sanitize/build.ninja
	cmake --build build-sanitize
	CC=clang-19 ctest --test-dir build-sanitize --output-on-failure --parallel 2

fuzz: build-sanitize/build.ninja
	cmake --build build-sanitize --target fuzz
	python tools/fuzz.py build-sanitize --seconds $(FUZZ_SECONDS)

check-install: all .venv/wheel.installed
	python tools/check_install.py $(ROUTES)

conformance: all
	python tools/conformance.py $(FUSEWRIGHT)
	python tools/conformance.py $(FUSEWRIGHT) --f64

rules: all
	$(FUSEWRIGHT) shard table --synthesize > build/builtin_rules.yaml
	mv build/builtin_rules.yaml sharding/planner/
	cmake --build build --target fusewright_cli
	$(FUSEWRIGHT) shard table > docs/sharding-rules.md

lint: test-packages .venv/lint.installed
	clang-format --dry-run --Werror $(SOURCES)
	ruff check
	ruff format --check
	mypy
	python tools/tidy.py build

format: .venv/lint.installed
	clang-format -i $(SOURCES)
	ruff format

bench: all test-packages .venv/bench.installed $(DLRM)
	cmake --build build --target kernel_benchmarks example_ops
	python bench/run.py --build build --json build/bench.json
	python bench/wide.py $(FUSEWRIGHT) build/models --json build/wide.json --chart build/speed.svg
	python bench/wide.py $(FUSEWRIGHT) build/models --suite applications
	! grep -q avx512 /proc/cpuinfo || python bench/wide.py $(FUSEWRIGHT) build/models --avx2
	python bench/quantized.py $(FUSEWRIGHT) build/models
	python bench/gemv.py $(FUSEWRIGHT)
	python bench/decode.py $(FUSEWRIGHT) build/models
	python bench/new_ops.py build
	python bench/inductor.py
	python bench/ranks.py $(FUSEWRIGHT) $(DLRM) --dim batch=2048

gpu-bundle: all
	cmake --build build --target gpu_cases
	python examples/make_dlrm.py --small build/models/small-dlrm.onnx
	python tools/make_gpu_bundle.py build build/gpu-bundle --targets $(GPU_TARGETS) \
	  --models build/models/small-dlrm.onnx

gpu-models: all .venv/bench.installed
	python bench/gpu_models.py $(FUSEWRIGHT) build/models

clean:
	rm -rf build build-sanitize build-wheel

packages:
	@tools/install-packages.sh requirements/debian.txt

# Only the tests and the benchmarks need these. CMake must then look for MPI again.
test-packages: build/build.ninja
	@tools/install-packages.sh requirements/debian-test.txt
	@grep -q ranks_tests build/build.ninja || cmake build

.venv/created: | packages
	$(PYTHON) -m venv .venv
	@touch $@

.venv/%.installed: requirements/%.txt .venv/created
	$(BIN)/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

build/build.ninja: .venv/build.installed | packages
	cmake -S . -B build -G Ninja -DPython_EXECUTABLE=$(BIN)/python -DFUSEWRIGHT_WERROR=$(WERROR) \
	  -DFUSEWRIGHT_TESTS=ON -DFUSEWRIGHT_BENCHMARKS=ON -DFUSEWRIGHT_PYTHON=ON \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
	@touch $@

build-sanitize/build.ninja: .venv/build.installed .venv/test.installed | packages
	@tools/install-packages.sh requirements/debian-test.txt requirements/debian-sanitize.txt
	CC=clang-19 CXX=clang++-19 cmake -S . -B build-sanitize -G Ninja \
	  -DPython_EXECUTABLE=$(BIN)/python -DFUSEWRIGHT_SANITIZE=ON -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
	@touch $@

$(DLRM): examples/make_dlrm.py .venv/build.installed
	python $< $@
