#!/usr/bin/env bash
# Turns Debian's image into Afloat's. image.pkr.hcl runs the steps as root, with a reboot before `finish`.
set -euo pipefail
umask 022
export DEBIAN_FRONTEND=noninteractive

uploads=/var/tmp/afloat-image
longest_io_timeout=4294967295

die() { printf 'image: %s\n' "$*" >&2; exit 1; }
put() { install -D -m "${2:-644}" /dev/stdin "$1"; }
fetch() { curl --fail --silent --show-error --retry 5 --output "$2" "$1"; }
apt_get() { apt-get -q -y -o DPkg::Lock::Timeout=300 -o Dpkg::Options::=--force-confold "$@"; }

newest_deb() {
    compgen -G "$uploads/${1}_*.deb" | sort -V | tail -n 1 ||
        die "there is no $1 package for $(dpkg --print-architecture): run \`make package\`, or set the variable debs"
}

# A restore needs the very files that the job had mapped, so nothing may change them once the image is made.
stop_updates() {
    systemctl mask --now apt-daily.timer apt-daily-upgrade.timer man-db.timer
    apt_get purge unattended-upgrades
    put /etc/cloud/cloud.cfg.d/90-afloat.cfg <<'CLOUD'
package_update: false
package_upgrade: false
# Each host's disk is sized for its job.
growpart: {mode: auto, devices: [/]}
resize_rootfs: true
CLOUD
}

configure_hosts() {
    # EBS can stall for longer than the default 30 s, and the file system would then turn read-only.
    put /etc/default/grub.d/90-afloat.cfg <<GRUB
GRUB_CMDLINE_LINUX="\$GRUB_CMDLINE_LINUX nvme_core.io_timeout=$longest_io_timeout"
# CRIU corrupts the registers of a program that uses SVE.
GRUB_CMDLINE_LINUX="\$GRUB_CMDLINE_LINUX arm64.nosve"
GRUB
    update-grub
    # Loaded at boot, so that the first checkpoint or restore does not wait for them.
    printf '%s\n' loop overlay erofs fuse veth nf_tables tcp_diag udp_diag unix_diag netlink_diag af_packet_diag |
        put /etc/modules-load.d/afloat.conf
    put /etc/systemd/network/10-afloat.link <<'LINK'
# Otherwise udev changes the address of a job's link just after the job has learnt it.
[Match]
OriginalName=afloat*

[Link]
MACAddressPolicy=none
LINK
    put /etc/systemd/system/afloat-agent.service.d/console.conf <<'UNIT'
# Nobody can log in to a host, but `aws ec2 get-console-output` reads this.
[Service]
StandardOutput=journal+console
UNIT
}

# What the stack's boot script uses. None of it runs on a host.
prepare_opcenter() {
    local region=$1 architecture
    architecture=$(dpkg --print-architecture)
    mkdir -p /usr/local/share/afloat
    fetch https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem /usr/local/share/afloat/rds.pem
    fetch "https://s3.$region.amazonaws.com/amazon-ssm-$region/latest/debian_$architecture/amazon-ssm-agent.deb" \
        "$uploads/ssm.deb"
    apt_get install "$uploads/ssm.deb"
    systemctl disable --now amazon-ssm-agent
    put /usr/local/sbin/afloat-admin 755 <<'ADMIN'
#!/bin/sh
# Runs an opcenter command with the service's database.
set -ae
. /etc/afloat/opcenter.env
exec opcenter "$@"
ADMIN
}

install_all() {
    local region=$1 debs=() package
    shift
    for package in afloat-cli afloat-agent afloat-opcenter; do
        debs+=("$(newest_deb "$package")")
    done
    # It may still be writing apt's sources. A warning of its own is no reason to stop.
    cloud-init status --wait >/dev/null || true
    apt_get update
    stop_updates
    apt_get dist-upgrade
    apt_get install --no-install-recommends "${debs[@]}" awscli cloud-guest-utils curl "$@"
    host-agent setup
    configure_hosts
    prepare_opcenter "$region"
}

# Debian's own driver is too old to move a process to another GPU, so this one comes from NVIDIA's repository.
install_driver() {
    local version=$1 release kernel platform=sbsa fabric=()
    release=$(sed -n 's/^VERSION_ID="\(.*\)"$/\1/p' /etc/os-release)
    # The one that hosts will boot, which after the upgrade need not be the one that runs.
    kernel=$(compgen -G '/boot/vmlinuz-*' | sort -V | tail -n 1)
    kernel=${kernel#/boot/vmlinuz-}
    if [[ $(uname -m) == x86_64 ]]; then
        # CUDA does not start without it where GPUs are joined by NVSwitch, as A100s and H100s are on EC2.
        platform=x86_64 fabric=(nvidia-fabricmanager)
    fi
    fetch "https://developer.download.nvidia.com/compute/cuda/repos/debian$release/$platform/cuda-keyring_1.1-1_all.deb" \
        "$uploads/cuda-keyring.deb"
    apt_get install "$uploads/cuda-keyring.deb"
    apt_get update
    # By itself, since apt reads the pins that it brings only at its next run.
    apt_get install "nvidia-driver-pinning-$version" || die "NVIDIA has no driver $version for Debian $release on $platform"
    apt_get install --no-install-recommends "linux-headers-$kernel" nvidia-kernel-open-dkms nvidia-driver-cuda "${fabric[@]}"
    dkms autoinstall -k "$kernel"
    [[ $(modinfo -k "$kernel" -F version nvidia). == "$version".* ]] || die "kernel $kernel did not get driver $version"
    # A checkpoint restores only under the very driver that made it, and the modules fit only this kernel.
    dpkg-query -W -f '${db:Status-Status} ${binary:Package}\n' '*nvidia*' 'libcuda*' 'linux-image-*' |
        awk '$1 == "installed" {print $2}' | xargs apt-mark hold
    start_gpus_at_boot "${fabric[@]}"
}

start_gpus_at_boot() {
    local daemons=(nvidia-persistenced "$@")
    printf '%s\n' nvidia nvidia-uvm | put /etc/modules-load.d/afloat-gpus.conf
    put /etc/systemd/system/afloat-gpus.service <<UNIT
[Unit]
Description=Persistence mode for the GPUs
# Only wanted, since the fabric manager fails on a machine without NVSwitch.
Wants=${daemons[*]/%/.service}
After=systemd-modules-load.service ${daemons[*]/%/.service}

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/bin/nvidia-smi --persistence-mode=1
TimeoutStartSec=180
UNIT
    put /etc/systemd/system/afloat-agent.service.d/gpus.conf <<'UNIT'
# The agent lists the GPUs once. It starts even if they do not, so that opcenter learns of it.
[Unit]
Wants=afloat-gpus.service
After=afloat-gpus.service
UNIT
}

check_driver() {
    [[ -d /sys/module/nvidia_uvm ]] || die "nvidia-uvm was not loaded at boot"
    systemctl start afloat-gpus
    [[ $(nvidia-smi --query-gpu=persistence_mode --format=csv,noheader) == Enabled ]] || die "persistence mode is off"
    # DKMS has made this to sign modules, and every host would share it.
    rm -f /var/lib/dkms/mok.key /var/lib/dkms/mok.pub
}

run_custom() {
    chmod +x "$uploads/$1"
    "$uploads/$1"
}

finish() {
    [[ $(getconf PAGESIZE) == 4096 ]] || die "the kernel must have 4 KiB pages"
    # CRIU caches there what the kernel and CPU can do, which must not pass from this machine to the hosts.
    [[ $(stat -f -c %T /run) == tmpfs ]] || die "/run must be a tmpfs"
    grep -qw "nvme_core.io_timeout=$longest_io_timeout" /proc/cmdline || die "the kernel did not get its NVMe timeout"
    if [[ -e /etc/systemd/system/afloat-gpus.service ]]; then check_driver; fi
    host-agent doctor

    apt_get clean
    rm -rf "$uploads" /var/lib/afloat-agent /var/lib/amazon/ssm/i-* /var/log/amazon /var/log/journal/*
    # Each instance makes its own identity, and runs its own user data.
    cloud-init clean --logs
    rm -f /etc/ssh/ssh_host_* /var/lib/systemd/random-seed
    : >/etc/machine-id
}

[[ -d $uploads ]] || die "this is for the instance that \`packer build\` starts, and not for running by hand"
case ${1:-} in
    install) install_all "${@:2}" ;;
    driver) install_driver "$2" ;;
    custom) run_custom "$2" ;;
    finish) finish ;;
    *) die "the step must be install, driver, custom or finish" ;;
esac
