PYTHON ?= $(shell command -v python3.11 || command -v python3)
STUDIES ?= sample-data
PORT ?= 8000
JOBS ?= 2
VENV := .venv
BIN := $(VENV)/bin

.PHONY: serve ohif samples test test-training test-manual test-viewer test-slicer test-packaging test-tools lint

# The monailabel script splits its arguments at spaces; its module does not.
serve: $(VENV)/.installed samples
	$(BIN)/python -m monailabel.main start_server --app apps/ct --studies "$(STUDIES)" --host 127.0.0.1 --port $(PORT) $(ARGS)

ohif: $(VENV)/.installed samples
	$(BIN)/ctlabel ohif --studies "$(STUDIES)" --port $(PORT)

samples: $(VENV)/.installed
ifeq ($(STUDIES),sample-data)
	$(BIN)/ctlabel samples sample-data
endif

test: $(VENV)/.dev-installed
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m 'not (training or alone or manual or viewer or slicer or packaging or tools)'
endif

# The server's trainer has a low priority, so other tests beside it would starve it.
test-training: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m training
	$(BIN)/python -m pytest -m alone

test-manual: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m manual

test-viewer: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m viewer

test-slicer: $(VENV)/.dev-installed .venv-slicer/.installed
	$(BIN)/python -m pytest -m slicer

test-packaging: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m packaging

test-tools: $(VENV)/.dev-installed .venv-tools/.installed
	$(BIN)/python -m pytest -m tools

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/windows
	$(BIN)/lint-imports

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) install.py
	touch $@

$(VENV)/.dev-installed: $(VENV)/.installed requirements-dev.txt
	$(PYTHON) install.py --dev
	touch $@

# Other tools' own packages, without ctlabel.
.venv-tools/.installed:
	$(PYTHON) -m venv .venv-tools
	.venv-tools/bin/python -m pip install --no-compile torch==2.14.1 nnunetv2==2.8.1 TotalSegmentator==2.18.0 lungmask==0.2.22 monai==1.6.2 fire pytorch-ignite
	touch $@

# Slicer's own segmentation code, which needs other library versions than ctlabel.
.venv-slicer/.installed:
	$(PYTHON) -m venv .venv-slicer
	.venv-slicer/bin/python -m pip install slicer-core==5.12.4.0
	touch $@
