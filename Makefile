PYTHON ?= python3
# Eole's tokenizer has no build for a later one.
EOLE_PYTHON ?= python3.12
BIN := .venv/bin
DATA_FOLDER = $(or $(DATA),$(error set DATA to the folder that the benchmark's page in docs/ describes))

.PHONY: demo test benchmark training-benchmark language-benchmark serving-benchmark
.PHONY: faithful-benchmark claims-benchmark gpu-benchmark browser

demo: .venv/installed
	$(BIN)/diji translate google-t5/t5-small --from en --to de \
		"The house is wonderful. It stands on a hill above the town, and from the garden you can see the river."

# Many tests start a Python of their own, which needs the bytecode that earlier ones wrote.
test: export PYTHONDONTWRITEBYTECODE =
test: .venv/installed-test browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rfEs --numprocesses 2 --dist loadfile

# The page's tests need Chromium. Where it cannot be installed, they are skipped and say so.
browser:
	-@if [ -z "$$(command -v chromium || command -v chromium-browser)" ] && [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
		apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends chromium; \
	fi

benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/run.py --data $(DATA_FOLDER)

language-benchmark: .venv/installed-language-benchmark
	$(BIN)/python benchmarks/language.py --data $(DATA_FOLDER)

faithful-benchmark: .venv/installed
	$(BIN)/python benchmarks/faithful.py --data $(DATA_FOLDER)

claims-benchmark: .venv/installed
	$(BIN)/python benchmarks/claims.py --data $(DATA_FOLDER)

serving-benchmark: .venv/installed-serve
	$(BIN)/python benchmarks/serving.py --data $(DATA_FOLDER)

gpu-benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/gpu/run.py --data $(DATA_FOLDER) --json .venv/gpu-benchmark.json

training-benchmark: .venv/installed .venv/eole/installed
	$(BIN)/python benchmarks/training/run.py --data $(DATA_FOLDER) --eole-python .venv/eole/bin/python

.venv/eole/installed: benchmarks/training/eole-requirements.txt
	$(EOLE_PYTHON) -m venv .venv/eole
	.venv/eole/bin/python -m pip install --requirement $<
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install $(if $(filter test,$*),--no-compile) --constraint constraints.txt --editable ".[$*]"
	touch $@
