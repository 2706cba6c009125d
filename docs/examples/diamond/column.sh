#!/bin/sh
# Raises each number to a power, modulo what the settings service says.
set -eu
modulus=$(curl --fail --silent --show-error "http://$SORD_SERVICE_SETTINGS/modulus")
awk -v power="$1" -v modulus="$modulus" '{ print $1 ^ power % modulus }' numbers.txt >"$2"
