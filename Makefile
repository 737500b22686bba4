# Every target sets up .venv first. In an active conda environment, pass VENV=$CONDA_PREFIX.
PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
READY := $(VENV)/.advgeom-ready
LAB_SETTINGS := $(VENV)/share/jupyter/lab/settings/overrides.json

# Jupyter starts kernels as `python`, found on the PATH.
export PATH := $(BIN):$(PATH)

.PHONY: book test faults lab lint picture setup clean

book: setup
	"$(BIN)/jupyter-book" build . --all --warningiserror --keep-going --nitpick

test: setup
	OMP_NUM_THREADS=1 "$(BIN)/pytest" -n $(JOBS) --dist loadfile --no-loadscope-reorder $(ARGS)

faults: setup
	"$(BIN)/python" tests/claims/plant_faults.py

lab: setup
	mkdir -p "$(dir $(LAB_SETTINGS))"
	cp book/lab-settings.json "$(LAB_SETTINGS)"
	"$(BIN)/jupyter" lab book/index.md $(ARGS)

lint: setup
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/python" tests/book/lint_cells.py
	"$(BIN)/mypy"

picture: setup
	"$(BIN)/python" tests/book/test_picture.py

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[book,test]"
	touch "$@"

clean:
	rm -rf _build
