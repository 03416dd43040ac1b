#!/bin/sh
# Run in a lab machine, as root. It shows that the network, and no secret or address, decides whose disk a machine gets.
#   disk-login.sh          print all that identifies this machine to its disk
#   disk-login.sh WORDS…   pose as the machine that printed WORDS, and log in to its disk
set -eu
cd /sys/class
nic=eth0
if [ $# = 0 ]; then
    for fact in net/$nic/address iscsi_host/*/ipaddress iscsi_session/*/initiatorname \
        iscsi_connection/*/persistent_address iscsi_session/*/targetname iscsi_session/*/username \
        iscsi_session/*/password; do
        printf '%s ' "$(cat "$fact")"
    done
    exit
fi
mac=$1 address=$2 initiator=$3 portal=$4 target=$5 user=$6 secret=$7
if [ "$mac" = "$(cat net/$nic/address)" ]; then
    exec timeout 20 iscsi-inq -i "$initiator" "iscsi://$user%$secret@$portal/$target/0"
fi
# On an interface of its own, since this machine's root disk needs the real one as it is.
ip netns add other
trap 'ip netns delete other' EXIT
ip link add other link "$nic" address "$mac" netns other type macvlan
ip -n other address add "$address/16" dev other
ip -n other link set other up
ip netns exec other ping -c 1 -W 10 "$portal" > /dev/null
echo "the provisioner answers to $mac and $address"
ip netns exec other timeout 20 iscsi-inq -i "$initiator" "iscsi://$user%$secret@$portal/$target/0"
