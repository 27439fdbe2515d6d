# shellcheck shell=bash
# What this host cannot offer. The tests that need it then show as ignored.

TEST_HOST_LACKS=
((EUID == 0)) || TEST_HOST_LACKS+=" users"
for device in /dev/infiniband /dev/nvidiactl /dev/kfd /dev/knem /dev/xpmem; do
    [[ ! -e $device ]] || TEST_HOST_LACKS+=" plain_devices"
done
unshare --map-root-user --ipc sh -c 'echo 0 >/proc/sys/kernel/shmmni' 2>/dev/null || TEST_HOST_LACKS+=" ipc_limits"
export TEST_HOST_LACKS
