# shellcheck shell=bash
# Test hosts are network namespaces, made with `unshare` and wired with `ip`.
need_packages iproute2 util-linux
