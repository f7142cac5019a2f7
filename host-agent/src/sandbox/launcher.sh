#!/.afloat/tools/busybox sh
# shellcheck shell=sh
# Runs one of Afloat's commands with the host's own libraries, so that it needs nothing of the image.
set -e
tools=/.afloat/tools name=@NAME@
own=/.afloat/programs/$name
# From a copy among the job's files: a checkpoint then holds what it runs, and the next host may have another version.
if [ ! -d "$own" ]; then
    draft=$($tools/busybox mktemp -d "$own.XXXXXX")
    $tools/busybox cp $tools/lib/* "$tools/libexec/$name" "$draft"
    $tools/busybox chmod -R a+rX "$draft"
    $tools/busybox mv -T "$draft" "$own" 2>/dev/null || $tools/busybox rm -r "$draft"
fi
unset LD_PRELOAD
export AFLOAT_URL="${AFLOAT_URL:-@URL@}" AFLOAT_TOKEN="${AFLOAT_TOKEN:-@TOKEN@}"
exec "$own/loader" --library-path "$own" "$own/$name" "$@"
