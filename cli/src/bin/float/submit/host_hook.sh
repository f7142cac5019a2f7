#!/bin/bash
# Lays out what scripts for MMCloud's hosts expect. The lines that write and run the user's own follow.
set -e
id=$AFLOAT_JOB_ID
logs=/mnt/memverge/slurm/work/${id:0:2}/${id:2:2}/${id:4}
mkdir -p /opt/memverge/bin "$logs"
chmod 700 "$logs"
ln -sfn "$(command -v float)" /opt/memverge/bin/float
script=$logs/hook
trap 'rm -r "$logs"' EXIT
float log -j "$id" cat stdout.autosave >"$logs/stdout.autosave"
float log -j "$id" cat stderr.autosave >"$logs/stderr.autosave"
install -m 700 /dev/null "$script"
