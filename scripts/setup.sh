#!/usr/bin/env bash
# Installs what Afloat needs on this machine, and only what is missing.
# The programs embed this script, so it must need nothing from the checkout.
set -euo pipefail

purpose=${1:-build}
prefix=${AFLOAT_TOOLS:-/opt/afloat}
criu_suite=forky
# The agent refuses any other.
criu_version=4.2
oldest_node=20.19
moto_version=5.2.7
cfn_lint_version=1.64.0
schemathesis_version=4.32.5
flyte_version=1.16.31
nvidia_headers=(nvidia-cuda-runtime==13.5.76 nvidia-nvml-dev==13.5.79)
PATH=$PATH:/usr/sbin:/sbin
# What is not readable by all is hidden from jobs.
umask 022

usage() {
    cat >&2 <<'USAGE'
Usage: setup.sh [PURPOSE]    Each purpose includes those above it.
  host     What an instance needs to run jobs
  local    What `opcenter local` needs
  build    What building Afloat needs (the default)
  test     What the tests need
  bench    What the benchmarks need
USAGE
    exit 2
}

case $purpose in
    host) purposes=(host) ;;
    local) purposes=(host local) ;;
    build) purposes=(host local build) ;;
    test) purposes=(host local build test) ;;
    bench) purposes=(host local build test bench) ;;
    *) usage ;;
esac
(($# <= 1)) || usage

wants() { [[ " ${purposes[*]} " == *" $1 "* ]]; }
say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }
have_postgres() { compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || have initdb; }
at_least() { [[ $1 && $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

link_tool() {
    as_root mkdir -p "$prefix/bin"
    as_root ln -sf "$1" "$prefix/bin/"
}

install_packages() {
    local missing=() pair
    local wanted=(runc:runc ip:iproute2 nft:nftables mkfs.ext4:e2fsprogs tini-static:tini skopeo:skopeo umoci:umoci s3fs:s3fs
        busybox:busybox-static mkfs.erofs:erofs-utils)
    wants local && wanted+=(slirp4netns:slirp4netns /usr/bin/python3:python3)
    wants build && wanted+=(cc:build-essential)
    wants test && wanted+=(
        shellcheck:shellcheck /usr/bin/perl:perl /usr/bin/node:nodejs /usr/bin/javac:default-jdk-headless
        chromium:chromium docker-registry:docker-registry mpirun:openmpi-bin mpicc:libopenmpi-dev bwa:bwa samtools:samtools
        Rscript:r-base-core /usr/bin/parallel:parallel /usr/bin/jupyter-server:jupyter-server /usr/bin/rsync:rsync /usr/bin/git:git
    )
    for pair in "${wanted[@]}"; do
        have "${pair%%:*}" || missing+=("${pair##*:}")
    done
    if wants local && ! have_postgres; then missing+=(postgresql); fi
    # Debian's Python has the venv module, but not the part of it that brings pip.
    if wants test && ! /usr/bin/python3 -c 'import ensurepip' 2>/dev/null; then missing+=(python3-venv); fi
    if wants test && ! /usr/bin/python3 -c 'import ipykernel, websocket' 2>/dev/null; then
        missing+=(python3-ipykernel python3-websocket)
    fi
    ((${#missing[@]})) || return 0

    have apt-get || die "install these with your package manager, then run again: ${missing[*]}"
    say "installing ${missing[*]}"
    as_root apt-get update -qq || say "some package lists could not be refreshed; going on with the rest"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

criu_is_tested() {
    local version
    version=$("$1" --version 2>/dev/null | awk '/^Version/ {print $2}') || return 1
    [[ $version == "$criu_version" || $version == "$criu_version".* ]]
}

debian_mirror() {
    if [[ ${AFLOAT_DEBIAN_MIRROR:-} ]]; then
        echo "$AFLOAT_DEBIAN_MIRROR"
    else
        # Debian's cloud images name a list of mirrors, debian.list, which serves as well.
        # shellcheck disable=SC2016 # apt expands the field itself
        apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -E '/debian(\.list)?/?$' | sed -n '1{s,/$,,;p}'
    fi
}

# Unpacks CRIU and its libraries from a newer Debian suite into a private folder, leaving the system's packages alone.
install_criu() {
    criu_is_tested "$prefix/bin/criu" && grep -q '^#!/bin/sh -p' "$prefix/bin/criu" && return
    [[ ${AFLOAT_PRIVATE_CRIU:-} ]] || ! criu_is_tested criu || return 0
    have apt-get || die "install CRIU $criu_version so that it is on PATH, then run again"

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
    # With -p the shell stays root when its real user is a job's.
    printf '#!/bin/sh -p\nexec "%s" --library-path "%s" "%s" "$@"\n' \
        "$loader" "$(dirname "$loader")" "$prefix/criu/usr/sbin/criu" >"$work/criu"
    as_root install -m 755 "$work/criu" "$prefix/bin/criu"
    rm -rf "$work"
    criu_is_tested "$prefix/bin/criu" || die "the CRIU in $prefix does not start, or is not version $criu_version"
}

# Takes the program's name, and then its package's.
install_from_conda() {
    [[ -x $prefix/bin/$1 ]] || have "$1" && return
    local conda
    conda=$(command -v micromamba mamba conda | head -n 1) || true
    [[ $conda ]] || die "$1 is needed: put it on PATH, or install micromamba so that this can fetch it"
    say "installing $1 from conda-forge into $prefix"
    as_root "$conda" create -q -y -p "$prefix/$1" --override-channels -c conda-forge "$2" >/dev/null
    link_tool "$prefix/$1/bin/$1"
}

# Takes the program's name, and then what pip installs. Each has an environment of its own, since their pins clash.
install_from_pypi() {
    local home=$prefix/python/${2//[^a-z0-9.]/-}
    [[ $(readlink "$prefix/bin/$1") == "$home/bin/$1" ]] && return
    say "installing $2 into $prefix"
    # The system's Python, since one in a home folder is out of reach for jobs and for other users.
    as_root /usr/bin/python3 -m venv --clear "$home"
    as_root "$home/bin/python3" -m pip install --quiet --disable-pip-version-check "${@:2}"
    link_tool "$home/bin/$1"
}

# The tests check the driver's structs against these, and build their stand-in for it. Any environment's pip will do.
install_nvidia_headers() {
    local stamp=$prefix/nvidia/${nvidia_headers[*]} python
    [[ -e $stamp ]] && return
    say "installing NVIDIA's headers into $prefix"
    python=$(dirname "$(readlink "$prefix/bin/cfn-lint")")/python3
    as_root rm -rf "$prefix/nvidia"
    as_root "$python" -m pip install --quiet --disable-pip-version-check --no-deps --target "$prefix/nvidia" "${nvidia_headers[@]}"
    as_root touch "$stamp"
}

# Not installed here, because many distributions' Node.js is too old.
check_node() {
    local version
    version=$(node --version 2>/dev/null) || true
    at_least "${version#v}" "$oldest_node" && have npm && return
    say "building needs Node.js $oldest_node or newer with npm, and PATH has" \
        "${version:-no Node.js} and $(have npm || printf 'no ')npm"
    say "on Debian 13 or newer: sudo apt-get install nodejs npm"
    die "elsewhere: install it from https://nodejs.org/en/download, then run again"
}

[[ $(uname -s) == Linux ]] || die "Afloat runs on Linux only"
install_packages
install_criu
if wants build; then check_node; fi
if wants test; then
    have cargo-nextest || cargo install --locked cargo-nextest
    install_from_conda minio minio-server
    install_from_pypi moto_server "moto[server]==$moto_version"
    install_from_pypi cfn-lint "cfn-lint==$cfn_lint_version"
    install_from_pypi schemathesis "schemathesis==$schemathesis_version"
    install_from_pypi pyflyte "flytekitplugins-mmcloud==$flyte_version" "flytekit==$flyte_version"
    install_nvidia_headers
fi
if wants bench; then install_from_conda nomad nomad; fi
