#!/bin/bash
# Installs the Python programs of the tests where a confined job can see them. It needs root and python3-venv.
set -euo pipefail

root=${1:-/opt/sord-python}
wanted=$(dirname "$0")/requirements.txt
cmp --silent "$wanted" "$root/requirements.txt" && exit
/usr/bin/python3 -m venv "$root"
"$root/bin/pip" install --quiet --no-compile --requirement "$wanted"
cp "$wanted" "$root"
