# shellcheck shell=bash
# The classic stack's parts: the switch, the boot services and the machine.
#
#   the script's own namespace: Open vSwitch, QEMU and its tap, the BMC (on loopback)
#   namespace "services":       DHCP, TFTP, HTTP and iSCSI, on the machine's VLAN
# Neither is joined to the host's network, and neither has a default route.

NET=192.0.2 SERVER=192.0.2.1 NODE=192.0.2.10 MAC=52:54:00:00:00:10 VLAN=100

die() { echo "$0: $*" >&2; exit 1; }
services() { ip netns exec services "$@"; }

# spawn NAME COMMAND...: run in the background, with its output in NAME.log.
spawn() { "${@:2}" <&0 > "$1.log" 2>&1 & }

# await SECONDS COMMAND...: retry until it succeeds.
await() {
    local end=$((SECONDS + $1))
    until "${@:2}" &> /dev/null; do
        if ((SECONDS >= end)); then
            tail -v -n 5 ./*.log >&2
            die "timed out after $1 s on: ${*:2}"
        fi
        sleep 0.05
    done
}

# Set ACCEL. That /dev/kvm opens proves nothing: KVM counts as working only if OVMF gets as far as
# choosing a boot device.
choose_accel() {
    ACCEL=tcg
    : > probe.log
    spawn probe qemu-system-x86_64 -accel kvm -cpu host -M q35 -m 256 -nodefaults \
        -display none -serial stdio -bios /usr/share/ovmf/OVMF.fd < /dev/null
    for _ in {1..50}; do
        sleep 0.2
        if grep -qa BdsDxe probe.log; then ACCEL=kvm; break; fi
        if grep -qaiE 'kvm internal error|failed|could not' probe.log; then break; fi
    done
    { kill -KILL $!; wait $!; } 2> /dev/null || true
}

# Userspace Open vSwitch, with the machine's port (tap0) and the services host on $VLAN.
start_switch() {
    export OVS_RUNDIR=$PWD OVS_LOGDIR=$PWD OVS_DBDIR=$PWD OVS_SYSCONFDIR=$PWD
    ip link set lo up
    # The switch has no address of its own: keep its kernel from answering on the ports.
    echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6
    ovsdb-tool create conf.db /usr/share/openvswitch/vswitch.ovsschema
    spawn ovsdb ovsdb-server "$PWD/conf.db" --remote=punix:db.sock
    await 10 ovs-vsctl --no-wait init
    spawn vswitchd ovs-vswitchd --disable-system
    ovs-vsctl -t 20 add-br sw0 -- set bridge sw0 datapath_type=netdev
    ip tuntap add tap0 mode tap
    plug tap0

    ip netns add services
    ip link add services type veth peer name eth0 netns services
    services ip link set lo up
    services ethtool -K eth0 tx off > /dev/null # the userspace switch fills in no checksums
    services tee /proc/sys/net/ipv6/conf/eth0/accept_dad <<< 0 > /dev/null
    services ip address add "$SERVER/24" dev eth0
    services ip link set eth0 up
    plug services
}

plug() { ip link set "$1" up; ovs-vsctl -t 20 add-port sw0 "$1" tag="$VLAN"; }

# start_target FILE: export it as LUN 1, behind CHAP, and write the iPXE script that boots it.
start_target() {
    local iqn=iqn.2000-01.example.lab:disk secret
    secret=$(openssl rand -hex 8)
    export TGT_IPC_SOCKET=$PWD/tgt.sock
    spawn tgtd services tgtd --foreground --iscsi "portal=$SERVER:3260"
    await 10 tgtadm --mode system --op show
    tgtadm --mode target --op new --tid 1 --targetname "$iqn"
    tgtadm --mode logicalunit --op new --tid 1 --lun 1 --backing-store "$1"
    tgtadm --mode account --op new --user node --password "$secret"
    tgtadm --mode account --op bind --tid 1 --user node
    tgtadm --mode target --op bind --tid 1 --initiator-address ALL
    mkdir www
    cat > www/boot.ipxe <<IPXE
#!ipxe
set initiator-iqn iqn.2000-01.example.lab:node
set username node
set password $secret
sanboot iscsi:$SERVER:::1:$iqn
IPXE
}

# DHCP, TFTP and HTTP. Firmware is given iPXE; iPXE is given www/boot.ipxe.
start_netboot() {
    cp /usr/lib/ipxe/{undionly.kpxe,snponly.efi} www/
    services ip address add fd00:1ab::1/64 dev eth0
    cat > dnsmasq.conf <<CONF
port=0
dhcp-range=$NET.0,static
dhcp-host=$MAC,$NODE
dhcp-option=option:router
dhcp-leasefile=$PWD/leases
# Without router advertisements iPXE waits for IPv6. Lifetime 0: this is not a default router.
dhcp-range=fd00:1ab::,ra-only
ra-param=eth0,0,0
enable-tftp
tftp-root=$PWD/www
dhcp-userclass=set:ipxe,iPXE
dhcp-match=set:uefi,option:client-arch,7
dhcp-boot=tag:!ipxe,tag:!uefi,undionly.kpxe
dhcp-boot=tag:!ipxe,tag:uefi,snponly.efi
dhcp-boot=tag:ipxe,http://$SERVER/boot.ipxe
CONF
    spawn dnsmasq services dnsmasq --no-daemon --conf-file=dnsmasq.conf
    spawn httpd services busybox httpd -f -vv -p "$SERVER:80" -h www
    await 10 grep -q 'TFTP root' dnsmasq.log
}

# start_machine bios|uefi: a diskless machine on tap0, powered off, behind a BMC that `ipmi` talks to.
start_machine() {
    local nic=virtio-net-pci,netdev=net,mac=$MAC,bootindex=0 cpu=Nehalem qemu
    choose_accel
    if [ "$ACCEL" = kvm ]; then cpu=host; fi
    qemu=(qemu-system-x86_64 -accel "$ACCEL" -cpu "$cpu" -M q35 -m 1024 -nodefaults -display none
        -netdev 'tap,id=net,ifname=tap0,script=no,downscript=no,vnet_hdr=off' -device virtio-rng-pci
        -pidfile "$PWD/qemu.pid" -serial chardev:com1
        -chardev "pipe,id=com1,path=$PWD/com1,logfile=$PWD/console.log")
    if [ "$1" = bios ]; then
        qemu+=(-M graphics=off -device "$nic") # this card's PXE ROM is itself an iPXE
    else # no ROM: OVMF's own PXE client fetches iPXE, as a real server's would
        cp /usr/share/OVMF/OVMF_VARS_4M.fd vars.fd
        qemu+=(-drive 'if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd'
            -drive "if=pflash,format=raw,file=$PWD/vars.fd" -device "$nic,romfile=")
    fi

    # The BMC calls this as "chassis get power" or "chassis set power 1".
    cat > chassis <<CHASSIS
case "\$*" in
'get power') if [ -s qemu.pid ]; then echo power:1; else echo power:0; fi ;;
'set power 1') ${qemu[*]@Q} -daemonize &> qemu.log ;;
*) exit 1 ;;
esac
CHASSIS
    IPMI_PASSWORD=$(openssl rand -hex 8)
    export IPMI_PASSWORD
    cat > bmc.conf <<CONF
name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 623
  priv_limit admin
  allowed_auths_admin md5
  guid 00000000000000000000000000000010
endlan
user 2 true "admin" "$IPMI_PASSWORD" admin 10 md5
chassis_control "bash chassis"
sol "tcp:127.0.0.1:9003" 115200
CONF
    printf '%s\n' 'mc_setbmc 0x20' 'mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02' 'mc_enable 0x20' > bmc.emu
    # The serial line is up before the BMC starts. ipmi_sim retries only every ten seconds, and would miss
    # the prompt of a machine that boots faster than that.
    mkfifo com1.in com1.out
    busybox nc -l -p 9003 <> com1.out 1<> com1.in &
    await 10 grep -q ":$(printf %04X 9003) " /proc/net/tcp{,6}
    mkdir bmc.state
    spawn bmc ipmi_sim -n -c bmc.conf -f bmc.emu -s bmc.state
    await 20 ipmi chassis power status
}

ipmi() { ipmitool -I lanplus -C 3 -H 127.0.0.1 -U admin -E "$@"; }
