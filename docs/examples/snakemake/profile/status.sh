#!/bin/sh
# Tells Snakemake how a job stands. Where no agent answers, it may be restarting, and the job goes on.
case $(sord show --json "$1") in
    *'"state":"succeeded"'*) echo success ;;
    *'"state":"failed"'* | *'"state":"cancelled"'* | *'"state":"lost"'* | *'you have no job'*) echo failed ;;
    *) echo running ;;
esac
