#!/bin/sh
# Counts to $1, into a file and to both streams. On USR1 it saves its place, and waits until that is copied.
number=$(cat place 2>/dev/null || echo 0)
trap 'is_asked=1' USR1
while [ "$number" -lt "$1" ]; do
    number=$((number + 1))
    echo "$number" | tee -a counted
    echo "$number" >&2
    sleep 0.02
    if [ -n "${is_asked:-}" ]; then
        is_asked=
        echo "$number" >place
        : >"$SORD_CHECKPOINT_DONE"
        while [ -e "$SORD_CHECKPOINT_DONE" ]; do sleep 0.005; done
    fi
done
