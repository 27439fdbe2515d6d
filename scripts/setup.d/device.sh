# shellcheck shell=bash
# nvcc, which compiles the kernels of the device tests. It needs no GPU.

need_packages g++
if [[ -z ${NVCC:-} ]]; then
    need_wheels nvcc --no-deps nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 \
        nvidia-cuda-cccl==13.0.85 nvidia-cuda-runtime==13.0.96
    export NVCC=$TOOLS/nvcc/nvidia/cu13/bin/nvcc
fi
# The NVRTC that made the copy kernel's PTX. A later one writes a PTX that CUDA 12.0 drivers refuse.
need_wheels nvrtc --no-deps nvidia-cuda-nvrtc-cu12==12.0.140
export TEST_NVRTC=$TOOLS/nvrtc/nvidia/cuda_nvrtc/lib/libnvrtc.so.12
