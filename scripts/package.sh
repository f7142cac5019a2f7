#!/usr/bin/env bash
# Makes the Debian packages and the tarball from built programs, and prints their paths.
set -euo pipefail
umask 022

die() { printf 'package: %s\n' "$*" >&2; exit 1; }

if (($# != 2)); then
    echo "Usage: package.sh FOLDER_OF_BINARIES OUTPUT_FOLDER" >&2
    exit 2
fi
binaries=$1
output=$2
source=$(cd "$(dirname "$0")/.." && pwd)
programs=(afloat float opcenter host-agent)

for tool in dpkg-deb dpkg-shlibdeps strip; do
    command -v "$tool" >/dev/null || die "$tool is missing: on Debian or Ubuntu, install dpkg-dev"
done
for program in "${programs[@]}"; do
    [[ -x $binaries/$program ]] || die "$binaries has no $program: run \`make build\` first"
done

version=$("$binaries/afloat" --version)
version=${version##* }
# Debian sorts a pre-release before its release only if a tilde marks it.
debian_version=${version/-/\~}
architecture=$(dpkg --print-architecture)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
bundle=$work/afloat-$version-linux-$architecture

# The libraries that the programs link, each with the oldest version that has its symbols.
libraries_of() {
    # dpkg-shlibdeps insists on a source package around it.
    install -D -m 644 /dev/null "$work/debian/control"
    (cd "$work" && dpkg-shlibdeps -O --warnings=0 "$@") | sed -n 's/^shlibs:Depends=//p'
}

add_completions() {
    local share=$work/$1/usr/share pair
    for pair in bash:bash-completion/completions/afloat zsh:zsh/vendor-completions/_afloat \
        fish:fish/vendor_completions.d/afloat.fish; do
        "$binaries/afloat" completions "${pair%%:*}" | install -D -m 644 /dev/stdin "$share/${pair#*:}"
    done
}

# add_hook PACKAGE SCRIPT ACTION COMMAND...    Runs the commands only where systemd runs the target system.
add_hook() {
    {
        cat <<HOOK
#!/bin/sh
if [ "\$1" = $3 ] && [ -z "\$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
HOOK
        printf '    %s || true\n' "${@:4}"
        echo 'fi'
    } | install -D -m 755 /dev/stdin "$work/$1/DEBIAN/$2"
}

# Installing starts nothing, since try-restart touches only a service that is running.
add_service() {
    local unit=$1.service
    install -D -m 644 "$source/deploy/systemd/$unit" "$work/$1/usr/lib/systemd/system/$unit"
    add_hook "$1" postinst configure "systemctl daemon-reload" "systemctl try-restart $unit"
    add_hook "$1" prerm remove "systemctl disable --quiet --now $unit"
    add_hook "$1" postrm remove "systemctl daemon-reload"
}

# build_package PACKAGE "PROGRAM..." DEPENDS, with the rest of the control file on stdin.
build_package() {
    local root=$work/$1 file=$output/${1}_${version}_$architecture.deb libraries program
    mkdir -p "$root/DEBIAN" "$root/usr/bin"
    for program in $2; do
        ln "$bundle/bin/$program" "$root/usr/bin/"
    done
    install -D -m 644 "$source/LICENSE" "$root/usr/share/doc/$1/copyright"
    libraries=$(libraries_of "$root"/usr/bin/*)
    cat >"$root/DEBIAN/control" <<CONTROL
Package: $1
Version: $debian_version
Architecture: $architecture
Maintainer: Afloat <packages@afloat.invalid>
Section: admin
Priority: optional
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f 1)
Depends: ${libraries:+$libraries, }$3
$(cat)
CONTROL
    (cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    dpkg-deb --root-owner-group -Zgzip -z1 --build "$root" "$file" >/dev/null
    echo "$file"
}

mkdir -p "$output" "$bundle/bin"
for program in "${programs[@]}"; do
    # Symbols stay, for backtraces.
    strip --strip-debug -o "$bundle/bin/$program" "$binaries/$program"
    chmod 755 "$bundle/bin/$program"
done

add_completions afloat-cli
build_package afloat-cli "afloat float" ca-certificates <<'CONTROL'
Description: run programs on spot instances - command line
 Submits jobs to an Afloat service, and follows and controls them. "float"
 does so for scripts that were written for MMCloud.
CONTROL

# Few suites have a CRIU that is new enough, so it cannot be a dependency.
add_service afloat-agent
build_package afloat-agent host-agent \
    "afloat-cli (= $debian_version), busybox-static, ca-certificates, e2fsprogs, erofs-utils, iproute2, nftables, runc, s3fs, skopeo, tini, umoci" <<'CONTROL'
Suggests: criu (>= 4.2), criu (<< 4.3)
Description: run programs on spot instances - host agent
 Runs, checkpoints and restores jobs on one instance. "host-agent setup"
 installs CRIU, and "host-agent doctor" checks the machine.
CONTROL

# Postgres is only suggested: apt installs what is recommended, and that would start a server.
add_service afloat-opcenter
build_package afloat-opcenter opcenter "ca-certificates, afloat-agent (= $debian_version)" <<'CONTROL'
Recommends: slirp4netns
Suggests: postgresql
Description: run programs on spot instances - control service
 Rents instances, places jobs on them, and moves the jobs when the cloud takes
 an instance back. "opcenter setup" installs what "opcenter local" needs.
CONTROL

cp -r "$source"/{README.md,CHANGELOG.md,CONTRIBUTING.md,LICENSE,deploy,docs,examples} "$bundle/"
tarball=$output/${bundle##*/}.tar.gz
tar -C "$work" --owner=0 --group=0 --numeric-owner --mode=a+rX --sort=name -c "${bundle##*/}" | gzip -1 >"$tarball"
echo "$tarball"
