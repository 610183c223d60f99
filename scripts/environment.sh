# Sourced by the other scripts. Moves to the repository's root, and installs the
# project with the extras in $extras into .venv, unless that has been done already.
cd "$(dirname "$0")/.."
installed=".venv/installed-${extras:-plain}"
if ! cmp -s setup.py "$installed"; then
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
        echo "This needs Python 3.11 or later. Name one with PYTHON=python3.11." >&2
        exit 1
    }
    echo "Installing into .venv. The first time, that takes a minute or two." >&2
    [ -x .venv/bin/pip ] || "$python" -m venv .venv
    .venv/bin/python -m pip install --quiet uv
    UV_COMPILE_BYTECODE=${UV_COMPILE_BYTECODE:-1} .venv/bin/uv pip install --quiet \
        --python .venv --editable ".${extras:+[$extras]}"
    cp setup.py "$installed"
fi
