#!/bin/bash
# Runs a script of the manual's commands, on hosts that it makes as they are named. Each has its own
# network, name and empty home folder. It needs root, and network, mount and PID namespaces of its own.
set -euo pipefail

# Makes a host, if it is new, and runs a command there.
enter() {
    local host=$1
    shift
    if [ ! -d "$LAB/$host" ]; then
        mkdir "$LAB/$host"
        ip netns add "$host"
        nsenter --net=/run/switch ip link add "$host" type veth peer name eth0 netns "$host"
        nsenter --net=/run/switch ip link set "$host" master bridge0 up
        ip -netns "$host" address add "10.76.73.$(ip netns list | wc -l)/24" dev eth0
        ip -netns "$host" link set eth0 up
        ip -netns "$host" link set lo up
    fi
    # shellcheck disable=SC2016
    HOME=$LAB/$host nsenter "--net=/run/netns/$host" unshare --uts bash -c 'hostname "$0" && exec "$@"' "$host" "$@"
}

# Types a line at a host's prompt. TOKEN stands for the last invitation, and an agent is left running.
on() {
    local host=${1:-lab-1} line=${2//TOKEN/$(cat "$LAB/token")}
    enter "$host" true
    case $line in
        'sord invite'*) enter "$host" bash -ec "$line" >"$LAB/token" ;;
        *'sord agent'*)
            enter "$host" bash -ec "$line" 2>"$LAB/$host.log" &
            enter "$host" sord status --wait 60s || { cat "$LAB/$host.log" >&2 && false; }
            ;;
        *) enter "$host" bash -ec "$line" ;;
    esac
}

unset SORD_STATE
export PATH=$LAB:/usr/sbin:$PATH
# It is 16:00, so that no time of day in the manual has only just passed.
TZ=UTC$(($(date --utc +%-H) - 16))
export TZ
touch "$LAB/token"
mount -t tmpfs none /run
mount -t tmpfs none /var/lib
touch /run/switch
mount --bind /proc/self/ns/net /run/switch
ip link add bridge0 up type bridge mcast_snooping 0

# What the manual takes its reader to have.
echo 'print("fitted")' >fit.py
echo 1,2 >data.csv
printf '#!/bin/sh\necho done\n' | tee simulate >train
printf '#!/bin/sh\n#SBATCH --time=5\necho done\n' >job.sbatch
chmod +x simulate train

export -f enter on
enter lab-1 bash -euxo pipefail "$1" >&2
