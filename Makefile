PYTHON ?= $(shell command -v python3.11 || command -v python3)
STUDIES ?= sample-data
PORT ?= 8000
JOBS ?= 2
VENV := .venv
BIN := $(VENV)/bin

.PHONY: serve ohif samples test test-viewer test-slicer test-packaging lint

# The monailabel script splits its arguments at spaces; its module does not.
serve: $(VENV)/.installed samples
	$(BIN)/python -m monailabel.main start_server --app apps/ct --studies "$(STUDIES)" --host 127.0.0.1 --port $(PORT) $(ARGS)

ohif: $(VENV)/.installed samples
	$(BIN)/ctlabel ohif --studies "$(STUDIES)" --port $(PORT)

samples: $(VENV)/.installed
ifeq ($(STUDIES),sample-data)
	$(BIN)/ctlabel samples sample-data
endif

# The server's trainer has the lowest priority, so other tests beside it would starve it.
test: $(VENV)/.dev-installed
ifdef ARGS
	$(BIN)/python -m pytest $(ARGS)
else
	$(BIN)/python -m pytest -n $(JOBS) --dist worksteal -m 'not (alone or viewer or slicer or packaging)'
	$(BIN)/python -m pytest -m alone
endif

test-viewer: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m viewer

test-slicer: $(VENV)/.dev-installed .venv-slicer/.installed
	$(BIN)/python -m pytest -m slicer

test-packaging: $(VENV)/.dev-installed
	$(BIN)/python -m pytest -m packaging

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: requirements.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	SAM2_BUILD_CUDA=0 $(BIN)/python -m pip install -r requirements.txt
	$(BIN)/python -m pip install pydensecrf2==1.1 || echo "No C++ compiler: coronary will run without its CRF."
	$(BIN)/python -m pip install --no-deps -e .
	$(BIN)/ctlabel fetch || echo "Prompts will give rougher outlines until ctlabel fetch has run."
	touch $@

$(VENV)/.dev-installed: $(VENV)/.installed requirements-dev.txt
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@

# Slicer's own segmentation code, which needs other library versions than ctlabel.
.venv-slicer/.installed:
	$(PYTHON) -m venv .venv-slicer
	.venv-slicer/bin/python -m pip install slicer-core==5.12.4.0
	touch $@
