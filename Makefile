PYTHON ?= python3
BIN := .venv/bin
DATA_FOLDER = $(or $(DATA),$(error set DATA to the folder that the benchmark's page in docs/ describes))

.PHONY: demo test benchmark training-benchmark language-benchmark

demo: .venv/installed
	$(BIN)/diji translate google-t5/t5-small --from en --to de \
		"The house is wonderful. It stands on a hill above the town, and from the garden you can see the river."

test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q

benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/run.py --data $(DATA_FOLDER)

language-benchmark: .venv/installed-language-benchmark
	$(BIN)/python benchmarks/language.py --data $(DATA_FOLDER)

training-benchmark: .venv/installed .venv/eole/installed
	$(BIN)/python benchmarks/training/run.py --data $(DATA_FOLDER) --eole-python .venv/eole/bin/python

.venv/eole/installed: benchmarks/training/eole-requirements.txt
	$(PYTHON) -m venv .venv/eole
	.venv/eole/bin/python -m pip install --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$*]"
	touch $@
