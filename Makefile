PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

demo: .venv/.installed
	$(BIN)/bev demo --out demo

.venv/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e ".[nuscenes,bags,ncnn,dev]"
	touch $@
