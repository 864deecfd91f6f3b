PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
READY := .venv/.installed

.PHONY: serve install test test-slicer test-pacs test-gpu lint lock

serve: install
	@$(BIN)/retina-vessels serve $(ARGS)

# Most of the time goes on starting processes, so the package is compiled first (which
# PYTHONDONTWRITEBYTECODE would prevent), and two workers take a core each.
test: lint
	$(BIN)/python -m compileall -q lib
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-slicer: install
	$(BIN)/pytest tests/slicer_extension $(ARGS)

# Starts Orthanc on loopback, with a config of its own.
test-pacs: install
	$(BIN)/pytest tests/dicomweb --pacs $(ARGS)

test-gpu: install
	$(BIN)/pytest tests/gpu --gpu $(ARGS)
	$(BIN)/python benchmarks/gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml requirements.lock
	@"$(PYTHON)" -c 'import sys; sys.exit(None if sys.version_info[:2] in [(3, 11), (3, 12)] else \
	"Retina Vessels needs Python 3.11 or 3.12: run make PYTHON=/path/to/python3.11")'
	"$(PYTHON)" -m venv .venv
	$(BIN)/python -m pip install --constraint requirements.lock --editable '.[dev]'
	cp $(BIN)/retina-vessels-monailabel $(BIN)/monailabel
	touch $@

# Constraints, not requirements: pip still chooses the build of torch that suits the machine.
lock:
	{ echo '# The tested versions. Written by `make lock`.'; \
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//'; } > requirements.lock
