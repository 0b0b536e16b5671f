PYTHON ?= python3
VENV ?= .venv
DATA ?= data
TESTS ?= --numprocesses auto --maxprocesses 4 --dist loadfile

BIN = $(VENV)/bin
INSTALL = -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

LOWEST = .venv-lowest
KERNEL_TESTS = tests/compute/test_simd.py tests/cascade tests/vision tests/svm/solver \
	tests/network/test_passes.py tests/network/test_training.py tests/network/test_guided.py \
	tests/svm/test_against_svc.py tests/svm/test_distances.py tests/svm/test_regression.py \
	tests/convnet/training/test_mosaic.py tests/convnet/training/test_trainer.py

# The peers have environments of their own. OpenCV 5 runs YuNet faster, and has no Haar cascades.
PEERS = .venv-bench
OPENCV5 = .venv-opencv5
DEFACE = .venv-deface
QUICK = svm gabor evolution evolution_cores detector faces video detect anonymize anonymize_video startup cluster lbfgs export_c
LONG = objects svm_rows svm_tables raw_tables classify detector_training svm_table1 small_models cortex_m patches overfitting paper_size

.PHONY: demo test test-quick test-checked test-lowest lint docs faces bench bench-long
.NOTPARALLEL:

demo: $(VENV)/.installed
	$(BIN)/facefront demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(TESTS)

test-quick: $(VENV)/.installed-dev
	$(BIN)/pytest -m "not slow" $(TESTS)

# The kernels' own tests, with every index and vector checked. Less optimisation compiles sooner.
test-checked: $(VENV)/.installed-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=1 $(BIN)/pytest --quiet $(KERNEL_TESTS)

# Every test, on the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '[a-z-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	$(LOWEST)/bin/pytest $(TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: $(VENV)/.installed
	$(BIN)/python docs/write_api.py

faces: $(VENV)/.installed-dev
	$(BIN)/python $(INSTALL) --no-deps deface==1.5.0
	$(BIN)/python -m recipes.teacher --data $(DATA)
	GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/python -m recipes.faces --data $(DATA) $(OPTIONS)

bench: $(QUICK:%=bench-%)
bench-long: $(LONG:%=bench-%)

bench-%: $(PEERS)/.installed
	$(PEERS)/bin/python -m benchmarks.$* --data $(DATA) $(OPTIONS)

bench-detector: override OPTIONS += --opencv5 $(OPENCV5)/bin/python
bench-detector: $(OPENCV5)/.installed runs/hand-designed.safetensors

bench-anonymize_video: override OPTIONS += --deface $(DEFACE)/bin/python
bench-anonymize_video: $(DEFACE)/.installed

runs/hand-designed.safetensors: src/facefront/detection/models/cascade.safetensors | $(PEERS)/.installed
	$(PEERS)/bin/python -m benchmarks.detector_by_hand --data $(DATA)

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python $(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

$(PEERS)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python $(INSTALL) --editable '.[bench]'
	touch $@

$(OPENCV5)/.installed:
	$(PYTHON) -m venv $(OPENCV5)
	$(OPENCV5)/bin/python -m pip install --quiet opencv-python-headless==5.1.0.95
	touch $@

$(DEFACE)/.installed:
	$(PYTHON) -m venv $(DEFACE)
	$(DEFACE)/bin/python -m pip install --quiet deface==1.5.0 onnx onnxruntime 'opencv-python<5'
	touch $@
