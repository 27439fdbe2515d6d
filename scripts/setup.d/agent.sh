# shellcheck shell=bash
# The agent's tests run against NIXL and etcd. Each test that needs etcd starts its own.

command -v etcd >/dev/null || need_packages etcd-server
need_nixl
