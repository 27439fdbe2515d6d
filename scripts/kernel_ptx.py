"""Prints the PTX of ucx-device's copy kernel, as the NVRTC library at the given path compiles it."""

import ctypes
import sys
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "ucx-device/kernels/copy_blocks.cu"
# The oldest GPUs that the kernel is for. Drivers compile the PTX again for later ones.
OPTION = b"--gpu-architecture=compute_70"


def compile_kernel(library: Path) -> str:
    # NVRTC opens this by name, and would not look beside itself.
    for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    nvrtc = ctypes.CDLL(str(library))
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    source, name = SOURCE.read_bytes(), SOURCE.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name, 0, None, None)
    has_failed = nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(OPTION)) != 0
    output = "ProgramLog" if has_failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{output}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{output}")(program, text)
    if has_failed:
        sys.exit(text.value.decode())
    return text.value.decode()


if __name__ == "__main__":
    print(compile_kernel(Path(sys.argv[1])), end="")
