# shellcheck shell=bash
# Installs what the scripts need. Downloads are kept outside the checkout, in $TOOLS.

TOOLS=${RUST_UCX_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ucx-rust}

# need_packages NAME...: installs the Debian packages that are missing.
need_packages() {
    local package missing=() sudo=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    echo "installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get update -qq >&2 &&
        "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# install_once NAME WANTED COMMAND...: has the command fill $TOOLS/NAME, unless that holds WANTED already.
install_once() {
    local dir=$TOOLS/$1 wanted=$2
    shift 2
    [[ $(cat "$dir/.installed" 2>/dev/null) == "$wanted" ]] && return 0
    echo "installing $wanted" >&2
    rm -rf "$dir"
    "$@" >&2 && echo "$wanted" >"$dir/.installed"
}

# need_wheels NAME PIP_ARGUMENT...: unpacks wheels into $TOOLS/NAME, once.
need_wheels() {
    install_once "$1" "${*:2}" \
        python3 -m pip install --quiet --root-user-action=ignore --target "$TOOLS/$1" "${@:2}"
}

# need_conda NAME MICROMAMBA_ARGUMENT...: installs packages from conda-forge into $TOOLS/NAME, once.
need_conda() {
    install_once "$1" "${*:2}" micromamba create -q -y -p "$TOOLS/$1" -c conda-forge "${@:2}"
}

# need_nixl: installs NIXL's Python package, with the CUDA runtime that it needs for GPUs, and sets TEST_NIXL_DIR.
need_nixl() {
    need_wheels nixl --no-deps nixl-cu12==1.5.1 nvidia-cuda-runtime-cu12==12.9.79 numpy && export TEST_NIXL_DIR=$TOOLS/nixl
}

# need_nixls_ucx: lays out the UCX 1.23 of NIXL's wheel as an installation, in $TOOLS/ucx-1.23.0.
# The wheel has no headers, so they are 1.22's. Its RDMA modules are left out, as their libnl crashes at exit.
need_nixls_ucx() {
    local dir=$TOOLS/ucx-1.23.0 name file
    need_nixl && need_wheels ucx-1.22.0 --no-deps libucx-cu12==1.22.0 && mkdir -p "$dir/lib/ucx" &&
        ln -sfn "$TOOLS/ucx-1.22.0/libucx/include" "$dir/include" &&
        ln -sf "$TEST_NIXL_DIR"/nixl_cu12.libs/ucx/lib{uct_cma,uct_cuda,ucm_cuda}.so.0.0.0 "$dir/lib/ucx" &&
        ln -sf "$TEST_NIXL_DIR/nvidia/cuda_runtime/lib/libcudart.so.12" "$dir/lib" || return
    for name in ucm ucs uct ucp; do
        file=$(echo "$TEST_NIXL_DIR/nixl_cu12.libs/lib$name"-*)
        ln -sf "$file" "$dir/lib" && ln -sf "$file" "$dir/lib/lib$name.so" || return
    done
}

# use_rdma: after `use_ucx`, has the tests built for RDMA, and sets ON_RDMA to what starts a program
# there. That is the Soft-RoCE guest, unless TEST_RDMA_DEVICE and TEST_RDMA_ADDRESS name a card of this host.
use_rdma() {
    export ON_RDMA=env
    if [[ -z ${TEST_RDMA_DEVICE:-} ]]; then
        ON_RDMA=$PWD/scripts/rdma-vm
        export TEST_RDMA_GUEST=y TEST_RDMA_DEVICE=rxe0:1 TEST_RDMA_ADDRESS=10.99.0.1
        export TEST_RDMA_SECOND_DEVICE=rxe1:1 RDMA_VM_DEVICES=2 RDMA_VM_TIMEOUT=7200
        # Symbols for a backtrace would take minutes to read there.
        export RUST_BACKTRACE=0
    fi
    export TEST_RDMA_ADDRESS=${TEST_RDMA_ADDRESS:?must be the IP address of $TEST_RDMA_DEVICE}
    # Otherwise shared memory would carry everything.
    export UCX_TLS=rc UCX_NET_DEVICES=$TEST_RDMA_DEVICE
}

# use_rust VERSION: puts that Rust first on PATH, from conda-forge or else through rustup.
use_rust() {
    local dir=$TOOLS/rust-$1
    if command -v micromamba >/dev/null; then
        need_conda "rust-$1" --no-deps "rust=$1" "rust-std-$(uname -m)-unknown-linux-gnu=$1" || return
        PATH=$dir/bin:$PATH
    else
        export RUSTUP_HOME=$dir RUSTUP_TOOLCHAIN=$1
        rustup toolchain install --no-self-update --profile minimal "$1" >&2 || return
    fi
    [[ $(rustc --version) == "rustc $1."* ]]
}

# use_ucx BUILD: sets the environment, and the array CARGO_FLAGS, for one UCX build:
# vendored, system, rdma (conda-forge's), 1.23.0 (from NIXL's wheel), or one of NVIDIA's wheels by its version.
use_ucx() {
    unset UCX_DIR
    CARGO_FLAGS=(--no-default-features)
    case $1 in
    vendored)
        CARGO_FLAGS=()
        TEST_UCX_VERSION=1.22.0
        ;;
    system)
        pkg-config --exists ucx || need_packages libucx-dev || return
        TEST_UCX_VERSION=$(pkg-config --modversion ucx) || return
        ;;
    rdma)
        need_conda ucx-rdma ucx=1.22.0 cuda-cudart cuda-version=12 || return
        export UCX_DIR=$TOOLS/ucx-rdma
        TEST_UCX_VERSION=1.22.0
        ;;
    1.23.0)
        need_nixls_ucx || return
        export UCX_DIR=$TOOLS/ucx-1.23.0
        TEST_UCX_VERSION=$1
        ;;
    *)
        need_wheels "ucx-$1" --no-deps "libucx-cu12==$1" || return
        export UCX_DIR=$TOOLS/ucx-$1/libucx
        TEST_UCX_VERSION=$1
        ;;
    esac
    export TEST_UCX_VERSION CARGO_FLAGS
}

# need_released_peers: after `use_ucx`, builds the programs that tests run against the first release,
# and sets TEST_RELEASED_PEERS to their folder. It needs the repository's history.
need_released_peers() {
    local commit=17a6494 dir=$TOOLS/release
    if [[ $(cat "$dir/.installed" 2>/dev/null) != "$commit" ]]; then
        rm -rf "$dir" && mkdir -p "$dir" &&
            git archive "$commit" | tar -x -C "$dir" && echo "$commit" >"$dir/.installed" || return
    fi
    # A copy that is the same already keeps its date, so that Cargo builds nothing again.
    install -CD tests/agent/released/peer.rs "$dir/ucx-agent/examples/agent_peer.rs" &&
        install -CD tests/deployed/released/peer.rs "$dir/tests/support/examples/core_peer/main.rs" &&
        install -C tests/deployed/common.rs "$dir/tests/support/examples/core_peer" &&
        install -CD tests/mesh/released/peer.rs "$dir/tests/support/examples/mesh_peer.rs" &&
        (cd "$dir" && cargo build --locked --quiet --target-dir target -p ucx-agent -p ucx-test-support \
            --example agent_peer --example core_peer --example mesh_peer &&
            cargo build --locked --quiet --target-dir target --no-default-features \
                --example transfer --example mesh --example kv_cache) &&
        export TEST_RELEASED_PEERS=$dir/target/debug/examples
}

# test_program NAME: builds one of the root package's tests after `use_ucx`, and prints its path.
test_program() {
    cargo test --locked --quiet --no-run --workspace "${CARGO_FLAGS[@]}" --test "$1" \
        --message-format=json-render-diagnostics | grep -oP '"executable":"\K[^"]+'
}
