#!/bin/sh
# Keeps one core busy until it has had $1 seconds of processor time.
while read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ <"/proc/$$/stat"; do
    [ $((user + system)) -lt $(($1 * 100)) ] || break
done
echo "used $1 s of CPU on $SORD_NODE"
