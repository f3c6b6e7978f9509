# The version in .python-version where it is installed. A Jetson has only its own, older one.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
BIN := .venv/bin
export PATH := $(PATH):/usr/sbin:$(CURDIR)/.venv/tools/bin

# With STRICT=1, as in CI, an optional install that fails stops make, and a test that skips fails.
OPTIONAL := $(if $(STRICT),,-)
PYTEST := $(BIN)/pytest $(if $(STRICT),--no-skips)

.PHONY: setup demo docs lint test test-wheel test-slow test-gpu test-jetpack arm jetpack mediamtx nvidia

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/edgedet demo

docs: setup
	$(BIN)/python docs/generate_reference.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Two workers with a thread each: OpenMP threads that share a core crawl. tests/conftest.py orders the files.
# A test that hangs fails after five minutes, with the stack of each thread.
test: setup nvidia
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(PYTEST) --numprocesses 2 --dist loadfile --no-loadscope-reorder \
		-o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true

test-wheel: setup
	$(PYTEST) -m wheel

test-slow: setup
	$(PYTEST) -m slow

test-gpu: setup
	$(PYTEST) -m gpu -rs

test-jetpack: setup jetpack
	$(PYTEST) -m jetpack -rs

# The environments below are optional: where one cannot be installed, its tests skip and say why.

# The RTSP server that stands in for cameras.
mediamtx: .venv/tools/bin/mediamtx

.venv/tools/bin/mediamtx: | setup
	$(OPTIONAL)micromamba create --yes --quiet --prefix $(CURDIR)/.venv/tools --channel conda-forge mediamtx

# NVIDIA's own builder, which needs no GPU, and the packages that the test doubles are compared with.
nvidia: .venv/nvidia/installed

.venv/nvidia/installed: tests/runtime/nvidia/requirements.txt | setup
	$(OPTIONAL)$(BIN)/pip install --quiet --only-binary :all: --no-deps --upgrade --target $(@D) --requirement $< \
		&& $(BIN)/pip download --quiet --only-binary :all: --no-deps --python-version 3.10 --dest $(@D) \
			tensorrt-bindings==8.6.1 tensorrt-cu12-bindings==10.3.0 tensorrt-cu13-bindings==11.4.0.106 \
		&& $(BIN)/pip download --quiet --no-deps --dest $(@D) pycuda==2026.1 \
		&& touch $@

# The runner as JetPack 6 has it: Python 3.10, NumPy 1 and OpenCV 4.8. The wheels are for a build with its pip.
jetpack: .venv/jetpack/installed

.venv/jetpack/installed: pyproject.toml | setup
	$(OPTIONAL)PYENV_VERSION=3.10 python3.10 -m venv $(@D) \
		&& $(@D)/bin/pip install --quiet --no-compile --editable '.[openvino,video]' pytest hypothesis \
			'numpy<2' 'opencv-python-headless==4.8.*' \
		&& $(@D)/bin/pip download --quiet --dest $(@D)/wheels hatchling \
		&& $(@D)/bin/pip download --quiet --dest $(@D)/wheels pip==22.0.2 packaging==21.3 pluggy==0.13.0 \
		&& touch $@

# Python and the runner's packages for 64-bit ARM, on which QEMU runs the compiled back end's NEON code.
arm: .venv/arm/installed

.venv/arm/installed: tests/compiled/install_arm.sh pyproject.toml | setup
	$(OPTIONAL)tests/compiled/install_arm.sh $(@D) $(BIN)/pip && touch $@
