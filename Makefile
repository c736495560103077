PYTHON ?= python3
BIN := .venv/bin
PIP := -m pip --quiet --disable-pip-version-check
BENCH_PIP := $(BIN)/python $(PIP) --python .hosts/bench/bin/python
NPM := npm --prefix . --loglevel error --no-update-notifier
JS_TOOLS := .hosts/typescript/installed .hosts/node-types/installed .hosts/biome/installed

# The value of a string in a host's test driver, given the host's name and the string's.
from_driver = $(shell sed -n 's/^    $2 = "\(.*\)"$$/\1/p' $(wildcard tests/rig/$1.py) /dev/null)

# What is installed from npm, as FOLDER=PACKAGE@VERSION. A host's folder has the host's name.
HOSTS := $(patsubst src/tenfour/hosts/%/facts.json,%,$(wildcard src/tenfour/hosts/*/facts.json))
NPM_PINS := $(foreach host,$(HOSTS),$(addprefix $(host)=,$(call from_driver,$(host),NPM_PIN)))
NPM_PINS += typescript=typescript@7.1.2
NPM_PINS += node-types=@types/node@22.20.8
NPM_PINS += biome=@biomejs/biome@2.6.12
HERMES_VERSION := 0.19.0
GENERATOR_VERSION := 7.26.0
HCOM_VERSION := 0.7.31
MCP_TIME_VERSION := 2026.10.19

NPM_HOSTS := $(foreach pin,$(NPM_PINS),.hosts/$(firstword $(subst =, ,$(pin)))/installed)
SYSTEMS := linux darwin win32
SLOW_TESTS := crews manual released rpc web

.PHONY: install recording bundle clients demo test quick lint wine hosts bench docs surface fixtures soak fuzz

NEEDS_PYTHON := import sys; sys.exit(sys.version_info < (3, 11) and "Tenfour needs Python 3.11+. Name one: make PYTHON=python3.12")

demo: .venv/installed  ## Watch real agent processes talk, in a throwaway home
	@$(BIN)/tenfour demo

# With no host yet, `setup` says so and fails, but the command is installed all the same.
install:  ## Install the command for this user, and connect the hosts that are here
	@$(PYTHON) -c '$(NEEDS_PYTHON)'
	$(PYTHON) -m venv ~/.local/share/tenfour
	~/.local/share/tenfour/bin/python $(PIP) install .
	mkdir -p ~/.local/bin && ln -sf ~/.local/share/tenfour/bin/tenfour ~/.local/bin/
	@~/.local/bin/tenfour setup || true
	@command -v tenfour >/dev/null || echo 'Now put ~/.local/bin on your PATH: export PATH="$$HOME/.local/bin:$$PATH"'

# Many tests wait for other processes, so 2 cores have room for 3 at a time.
test: lint hosts  ## Every check and every test, real hosts included
	tests/offline $(BIN)/pytest -n 3 --dist worksteal

quick: SYSTEMS := linux
quick: lint  ## In about a minute: the checks for Linux, and the quick tests
	tests/offline $(BIN)/pytest -q -n 2 --dist worksteal -m "not slow" $(addprefix --ignore tests/,$(SLOW_TESTS))

lint: .venv/tools $(JS_TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in $(SYSTEMS); do $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit; done
	$(BIN)/lint-imports
	$(BIN)/python tests/lint_javascript.py

# A user namespace makes the check's user an ordinary one, even under root. With CI=true, a skip fails.
bundle: .venv/tools .hosts/claude/installed  ## One file for Linux that needs no Python, in dist/
	$(BIN)/python -m bundle.build
	CI=true tests/offline unshare --map-user=1000 --map-group=1000 $(BIN)/pytest tests/bundle/check_bundle.py

wine: .hosts/wine/installed  ## The portable tests, in a Windows Python under Wine
	@command -v wine >/dev/null || { echo "Wine is missing. On Debian: apt-get install wine wine64" >&2; exit 1; }
	tests/offline tests/wine/run @tests/portable.txt

# It builds and installs the wheel each time, since an editable install starts differently from a user's.
bench: .hosts/bench/installed .hosts/hcom/installed  ## All measures, or some: make bench ONLY="mail processes.send"
	@$(BENCH_PIP) install --force-reinstall --no-deps .
	@tests/offline .hosts/bench/bin/python -m benchmarks $(ONLY)

clients: .venv/tools .hosts/generator/installed .hosts/go/installed .hosts/rust/installed  ## Go and Rust clients run a flow
	@tests/offline $(BIN)/python -m tests.generated_clients

soak: SECONDS := 600
soak: SEED := 0
soak: .venv/installed  ## One home, landings and two linked homes, under kills, stops, a full disk and clock jumps
	@tests/offline unshare --map-root-user --mount $(BIN)/python -m tests.soak --seconds $(SECONDS) --seed $(SEED)

fuzz: SECONDS := 60
fuzz: SEED := 1
fuzz: .venv/installed  ## Each parser, for so many seconds. Only here is atheris needed, which few platforms have.
	$(BIN)/python $(PIP) install atheris==3.0.0
	@tests/offline $(BIN)/python -m tests.fuzz --seconds $(SECONDS) --seed $(SEED) $(TARGETS)

docs: .venv/tools  ## Regenerate docs/reference.md, the table of hosts, the tools' schemas and the TypeScript types
	$(BIN)/python docs/generate.py > docs/reference.md
	$(BIN)/python docs/tool_schemas.py > src/tenfour/api/tool_schemas.json
	$(BIN)/python -m tests.rig.host_table
	$(BIN)/python clients/typescript/generate.py > clients/typescript/src/methods.ts

recording: .venv/installed  ## Record the demo for the README
	$(BIN)/python docs/record_demo.py > docs/demo.svg

surface fixtures: .venv/tools  ## List additions to the public surface; for a release, also keep a store
	tests/offline $(BIN)/python -m tests.released $@

hosts: .hosts/hermes/installed $(NPM_HOSTS) .hosts/git/installed .hosts/mcp-time/installed .hosts/wheels/built

.venv/installed: pyproject.toml
	@$(PYTHON) -c '$(NEEDS_PYTHON)'
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP) install --constraint requirements-dev.txt --editable .
	@touch $@

.venv/tools: .venv/installed requirements-dev.txt
	$(BIN)/python $(PIP) install --requirement requirements-dev.txt
	@touch $@

# An install depends on a file named NAME@VERSION, so that a change of version installs it again.
.hosts/versions/%:
	@mkdir -p $(@D) && rm -f $(@D)/$(firstword $(subst @, ,$*))@* && touch $@

# Hermes 0.19.0 takes Python 3.11 to 3.13. On a later one this step fails, and its tests skip.
.hosts/hermes/installed: .hosts/versions/hermes@$(HERMES_VERSION)
	@rm -f $@
	$(PYTHON) -m venv .hosts/hermes
	-.hosts/hermes/bin/python $(PIP) install hermes-agent==$(HERMES_VERSION) && touch $@

# Without pip there is no setuptools, whose start-up hook would slow the bare interpreter and flatter the ratios.
.hosts/bench/installed: pyproject.toml requirements-dev.txt | .venv/installed
	$(PYTHON) -m venv --clear --without-pip $(@D)
	$(BENCH_PIP) install --constraint requirements-dev.txt '.[nats]' pytest && touch $@

.hosts/hcom/installed: .hosts/versions/hcom@$(HCOM_VERSION)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) install hcom==$(HCOM_VERSION) && touch $@

# One of the protocol's own reference servers, for the tests of `mcp.call`.
.hosts/mcp-time/installed: .hosts/versions/mcp-time@$(MCP_TIME_VERSION)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) install mcp-server-time==$(MCP_TIME_VERSION) && touch $@

.hosts/generator/installed: .hosts/versions/generator@$(GENERATOR_VERSION)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP) install openapi-generator-cli==$(GENERATOR_VERSION) && touch $@

.hosts/go/installed: PACKAGE := go-nocgo>=1.23
.hosts/rust/installed: PACKAGE := rust
.hosts/go/installed .hosts/rust/installed:
	@command -v micromamba >/dev/null || { echo "micromamba is missing. It fetches Go and Rust." >&2; exit 1; }
	@mkdir -p .hosts
	micromamba create --quiet --yes --prefix "$$(cd .hosts && pwd -P)/$(notdir $(@D))" \
		--override-channels --channel conda-forge '$(PACKAGE)' && touch $@

# pi needs Node 22.19. Where the system's is older and there is no micromamba, the hosts' tests skip.
.hosts/node/installed:
	@mkdir -p .hosts
	-if node -e 'const [a, b] = process.versions.node.split("."); process.exit(+(a * 1000 + +b < 22019))'; \
	then mkdir -p $(@D)/bin && ln -sf "$$(node -p process.execPath)" $(@D)/bin/node; \
	else micromamba create --quiet --yes --prefix "$$(cd .hosts && pwd -P)/node" \
		--override-channels --channel conda-forge 'nodejs>=22.19,<23'; \
	fi && touch $@

# A reftable repository needs git 2.45. Where the system's is older and there is no micromamba, those tests skip.
.hosts/git/installed:
	@mkdir -p .hosts
	-if git version | awk -F '[ .]' '{ exit $$3 * 1000 + $$4 < 2045 }'; \
	then mkdir -p $(@D)/bin && ln -sf "$$(command -v git)" $(@D)/bin/git; \
	else micromamba create --quiet --yes --prefix "$$(cd .hosts && pwd -P)/git" \
		--override-channels --channel conda-forge 'git>=2.45'; \
	fi && touch $@

# The rules for one of NPM_PINS, which is given as two words.
define npm_pin
.hosts/$(firstword $1)/installed: .hosts/versions/$(firstword $1)@$(lastword $(subst @, ,$1))
.hosts/$(firstword $1)/installed: PACKAGE := $(lastword $1)
endef
$(foreach pin,$(NPM_PINS),$(eval $(call npm_pin,$(subst =, ,$(pin)))))

# Fetching needs the user's npm settings. Installation scripts do not, so they run afterwards in a
# throwaway home, away from the hosts that the user really works with.
$(NPM_HOSTS): | .hosts/node/installed
	@mkdir -p $(@D)/home && rm -f $@
	-PATH="$(CURDIR)/.hosts/node/bin:$$PATH" && cd -P $(@D) \
		&& $(NPM) install --ignore-scripts --no-package-lock --no-audit --no-fund $(PACKAGE) \
		&& env -i PATH="$$PATH" HOME="$$PWD/home" $(NPM) rebuild --offline $(call from_driver,$(notdir $(@D)),NPM_FLAGS) \
		&& touch installed
	@rm -rf $(@D)/home

# The install tests have no network, so what they install is fetched beforehand.
.hosts/wheels/built: .venv/installed requirements-dev.txt
	$(BIN)/python $(PIP) wheel --constraint requirements-dev.txt --wheel-dir $(@D) hatchling editables==0.6 setuptools==84.2.1 .
	@rm $(@D)/tenfour-*.whl && touch $@

# Later Pythons ask WMI for the version of Windows, which crashes Wine 8.
# `lib` is a stray folder for Linux, which Wine would take for Windows's `Lib`.
.hosts/wine/installed: pyproject.toml requirements-dev.txt | .venv/installed
	@command -v micromamba >/dev/null || { echo "micromamba is missing. It fetches Python for Windows." >&2; exit 1; }
	@ld -V 2>/dev/null | grep -q i386pep || { echo "ld is missing. On Debian: apt-get install binutils" >&2; exit 1; }
	@mkdir -p .hosts && rm -rf $(@D)
	micromamba create --quiet --yes --prefix "$$(cd .hosts && pwd -P)/wine" --platform win-64 \
		--override-channels --channel conda-forge python=3.11
	@rm -rf $(@D)/lib
	ld -m i386pep --shared --entry 0 tests/wine/bcryptprimitives.def -o $(@D)/bcryptprimitives.dll
	$(BIN)/python $(PIP) install uv==0.13.15
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-platform windows --python-version 3.11.9 \
		--target $(@D)/Lib/site-packages --constraint requirements-dev.txt --requirement pyproject.toml \
		pytest pytest-timeout hypothesis wcmatch pip hatchling editables distlib
	@touch $@
