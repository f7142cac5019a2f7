#!/usr/bin/env bash
# Installs what Afloat needs on this machine, and only what is missing.
# Usage: setup.sh [run|test]    `test` adds the programs that only the tests use.
set -euo pipefail

purpose=${1:-run}
prefix=${AFLOAT_TOOLS:-/opt/afloat}
criu_suite=forky
PATH=$PATH:/usr/sbin:/sbin

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
have_postgres() { compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || have initdb; }

install_packages() {
    local missing=() pair
    local wanted=(
        runc:runc ip:iproute2 nft:nftables slirp4netns:slirp4netns
        mkfs.ext4:e2fsprogs tini-static:tini cc:build-essential /usr/bin/python3:python3
    )
    [[ $purpose == test ]] && wanted+=(shellcheck:shellcheck /usr/bin/perl:perl /usr/bin/node:nodejs /usr/bin/javac:default-jdk-headless)
    for pair in "${wanted[@]}"; do
        have "${pair%%:*}" || missing+=("${pair##*:}")
    done
    have_postgres || missing+=(postgresql)
    ((${#missing[@]})) || return 0

    have apt-get || die "install these with your package manager, then run again: ${missing[*]}"
    say "installing ${missing[*]}"
    as_root apt-get update -qq || say "some package lists could not be refreshed; going on with the rest"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

criu_is_recent() {
    local version
    version=$("$1" --version 2>/dev/null | awk '/^Version/ {print $2}') || return 1
    [[ $version && $(printf '4.2\n%s\n' "$version" | sort -V | head -n 1) == 4.2 ]]
}

debian_mirror() {
    if [[ ${AFLOAT_DEBIAN_MIRROR:-} ]]; then
        echo "$AFLOAT_DEBIAN_MIRROR"
    else
        # shellcheck disable=SC2016 # apt expands the field itself
        apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian/?$' | head -n 1
    fi
}

# Unpacks CRIU and its libraries from a newer Debian suite into a private folder, leaving the system's packages alone.
install_criu() {
    criu_is_recent "$prefix/bin/criu" && return
    [[ ${AFLOAT_PRIVATE_CRIU:-} ]] || ! criu_is_recent criu || return 0
    have apt-get || die "install CRIU 4.2 or newer so that it is on PATH, then run again"

    local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg work package loader
    mirror=$(debian_mirror) || die "no Debian mirror in apt's sources: set AFLOAT_DEBIAN_MIRROR to one"
    [[ -e $keyring ]] || as_root apt-get install -qq -y debian-archive-keyring >/dev/null
    say "unpacking CRIU from Debian $criu_suite into $prefix"
    work=$(mktemp -d)
    chmod 755 "$work"
    mkdir -p "$work"/{lists/partial,cache/archives/partial,parts,root}
    : >"$work/status"
    echo "deb [signed-by=$keyring] $mirror $criu_suite main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/parts"
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache"
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install -y -d --no-install-recommends criu >/dev/null
    for package in "$work"/cache/archives/*.deb; do
        dpkg -x "$package" "$work/root"
    done

    as_root rm -rf "$prefix/criu"
    as_root mkdir -p "$prefix/bin"
    as_root cp -r "$work/root" "$prefix/criu"
    loader=$(find "$prefix/criu/usr/lib" -name 'ld-linux*' -type f | head -n 1)
    printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' \
        "$loader" "$(dirname "$loader")" "$prefix/criu/usr/sbin/criu" >"$work/criu"
    as_root install -m 755 "$work/criu" "$prefix/bin/criu"
    rm -rf "$work"
    criu_is_recent "$prefix/bin/criu" || die "the CRIU in $prefix does not start, or is older than 4.2"
}

# The tests run the s3 store against a real server.
install_minio() {
    [[ -x $prefix/bin/minio ]] || have minio && return
    local conda
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [[ $conda ]] || die "the tests need MinIO: put minio on PATH, or install micromamba so that this can fetch it"
    say "installing MinIO from conda-forge into $prefix"
    as_root "$conda" create -q -y -p "$prefix/minio" --override-channels -c conda-forge minio-server >/dev/null
    as_root mkdir -p "$prefix/bin"
    as_root ln -sf "$prefix/minio/bin/minio" "$prefix/bin/minio"
}

[[ $(uname -s) == Linux ]] || die "Afloat runs on Linux only"
install_packages
install_criu
if [[ $purpose == test ]]; then install_minio; fi
