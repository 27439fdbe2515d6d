"""Checks that imports point down the tables of layers in docs/internals/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = "docs/internals/architecture.md"
CRATES = ["ucx", "ucx-agent"]
# It shows that the public API is enough to build such a thing.
ON_PUBLIC_API = "mesh"


def layers(crate: str) -> list[str]:
    page = Path(PAGE).read_text()
    section = page.split(f"## Layers of `{crate}`")[1].split("\n## ")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return re.findall(r"`(\w+)/?`", " ".join(cells))


def exports(source: Path) -> dict[str, str]:
    """The module of each name at the crate's root."""
    uses = re.findall(
        r"^pub use (\w+)(::.*?);", (source / "lib.rs").read_text(), re.MULTILINE | re.DOTALL
    )
    names = {name: module for module, rest in uses for name in re.findall(r"\b(\w+)\b(?!::)", rest)}
    return names | {"op": "ops"}


def names_from_root(source: Path, file: Path) -> Iterator[str]:
    text = re.sub(r"//.*", "", file.read_text()).split("#[cfg(test)]\nmod tests {")[0]
    depth = len(file.relative_to(source).parts) - (file.name == "mod.rs")
    for match in re.finditer(rf"(?<![:\w])(?:crate::|(?:super::){{{depth}}})(\w+|{{[^;]*)", text):
        group = match[1].removeprefix("{")
        while (flat := re.sub(r"{[^{}]*}", "", group)) != group:
            group = flat
        yield from re.findall(r"(?:^|,)\s*(\w+)", group)


def problems(crate: str) -> Iterator[str]:
    source = Path(crate) / "src"
    order, public = layers(crate), exports(source)
    for file in sorted(set(source.rglob("*.rs")) - {source / "lib.rs"}):
        own = file.relative_to(source).parts[0].removesuffix(".rs")
        if own not in order:
            yield f"{file}: {PAGE} has no layer for `{own}`"
            continue
        for name in sorted(set(names_from_root(source, file)) - {own}):
            if public.get(name, name) not in order[order.index(own) :]:
                yield f"{file}: `{name}` is not below `{own}` in {PAGE}"
            elif own == ON_PUBLIC_API and name not in public:
                yield f"{file}: `{own}` may use only the public API, not `{name}`"


if __name__ == "__main__":
    sys.exit("\n".join(problem for crate in CRATES for problem in problems(crate)) or 0)
