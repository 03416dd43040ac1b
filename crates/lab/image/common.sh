# shellcheck shell=bash
# What each image's `assemble` begins with. File systems are written straight into disk.img, so no block device is needed.
umask 022
cd /tmp || exit
echo "I: assembling the disk"

put() { mkdir -p "$(dirname "$1")"; cat > "$1"; }
write_at() { dd of=disk.img bs=64K seek="$1" oflag=seek_bytes conv=notrunc,sparse status=none; }

# Hard links to the system, less this machine's identity and all that came from the host.
make_tree() {
    mkdir -p tree/{dev,proc,run,sys}
    mkdir -m 1777 tree/tmp
    find / -mindepth 1 -maxdepth 1 ! -name dev ! -name proc ! -name run ! -name sys ! -name tmp \
        -exec cp -al -t tree {} +
    rm -rf tree/etc/{ssh/ssh_host_*,machine-id,resolv.conf,apt/apt.conf.d/*mmdebstrap,apt/sources.list*} \
        tree/var/{cache/apt/*,cache/debconf/*-old,lib/apt/lists/*,lib/dpkg/*-old,log/{apt/*,*.log,journal}}
    touch tree/etc/machine-id
    install -m 644 recipe/sources.list tree/etc/apt/
}

# What grub-install would do, had it a block device: write boot.img, and core.img at sector 2048, and link them.
install_bios_grub() {
    head -c 440 boot.img | write_at 0
    write_at $((2048 * 512)) < core.img
    printf '\x00\x08\0\0\0\0\0\0' | write_at $((0x5c))               # boot.img -> sector 2048
    printf '\x01\x08\0\0\0\0\0\0' | write_at $((2048 * 512 + 0x1f4)) # rest of core.img: from 2049
}

pack_disk() { tar --sparse -cf disk.tar disk.img; }
