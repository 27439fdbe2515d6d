"""Lists each crate's public API from rustdoc's pages. scripts/public-api runs this."""

import difflib
import html
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

CRATES = ["ucx", "ucx-agent", "ucx-device", "ucx-sys", "ucx-transport"]
RELEASE = "17a6494"
LISTINGS = Path("api")
# These sections repeat the declaration, or other pages.
REPEATS = (
    "blanket-implementations",
    "deref-methods",
    "aliased-type",
    "variants",
    "fields",
    "required-",
    "provided-",
)
UNPROMISED = re.compile(r"\b(Freeze|UnsafeUnpin|(Ref)?UnwindSafe|StructuralPartialEq) for ")
HEADER = re.compile(r'<(h[34]) class="code-header">(.*?)</\1>', re.DOTALL)


def code(markup: str) -> str:
    markup = re.sub(r'title="\w+ std::io::[^"]*">', ">io::", markup)
    markup = (
        re.sub(r"<summary.*?</summary>", "", markup).replace("<div", " <div").replace("</div>", " ")
    )
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).replace("ⓘ", "").split())
    return re.sub(r"(?<=\() |,? (?=\))|,(?= }|;|$)", "", text)


def members(section: str, of_traits: bool) -> Iterator[str]:
    """Each method with its impl, and each trait impl with its types."""
    owner = ""
    for level, markup in HEADER.findall(section):
        line = code(markup)
        if level == "h3":
            owner = line
            if of_traits and not UNPROMISED.search(line):
                yield line
        elif not of_traits or line.startswith("type "):
            yield f"{owner} {{ {line} }}"


def item(page: str) -> list[str]:
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    assert declaration, "rustdoc's pages have changed their form"
    # A constant's value is no part of its signature.
    lines = [re.sub(r"^(pub const \w+: .*?) = .*", r"\1", code(declaration[1]))]
    for section in page.split('<h2 id="')[1:]:
        name = section.partition('"')[0]
        if not name.startswith(REPEATS):
            lines += sorted(set(members(section, of_traits=name != "implementations")))
    return lines


def listing(crate: Path) -> Iterator[str]:
    def read(name: str) -> str:
        return (crate / name).read_text().partition('id="main-content"')[2]

    items = re.findall(r'<li><a href="([^"]+)">([^<]+)</a>', read("all.html"))
    for index in sorted({str(Path(link).with_name("index.html")) for link, _ in items}):
        module = "::".join([crate.name, *Path(index).parent.parts])
        for markup in re.findall(r"<code>(pub use .*?)</code>", read(index)):
            yield f"{module}: {code(markup)}\n"
    for link, name in sorted(items, key=lambda pair: pair[1]):
        # The generated bindings are UCX's API, and a test of their own compares them.
        if not (crate / "bindings" / link).exists():
            yield f"{crate.name}::{name}\n"
            yield from (f"    {line}\n" for line in item(read(link)))


def released_listing(name: str) -> list[str]:
    command = ["git", "show", f"{RELEASE}:api/{name}"]
    return subprocess.check_output(command, text=True).splitlines(True)


def split_enums(lines: Iterator[str], released: list[str]) -> Iterator[str]:
    """Gives each variant that a released enum has gained a line of its own, as for any addition."""
    growing = [line for line in released if "#[non_exhaustive] pub enum" in line]
    for line in lines:
        old = next((it for it in growing if line.startswith(it.removesuffix(" }\n") + ", ")), line)
        yield old
        for variant in filter(None, line[len(old) - 1 : -3].split(", ")):
            yield f"{line.partition('{')[0]}{{ .., {variant} }}\n"


def main(pages: str, rustdoc: str, update: str = "") -> int:
    listings = {}
    for crate in CRATES:
        name = f"{crate}.txt"
        released = released_listing(name)
        listings[name] = list(split_enums(listing(Path(pages, crate.replace("-", "_"))), released))
        is_comparable = released_listing("made-by") == [rustdoc + "\n"]
        if is_comparable and (lost := Counter(released) - Counter(listings[name])):
            print(f"{name} has lost lines of the release:", *lost, sep="\n", file=sys.stderr)
            return 1
    stamp = LISTINGS / "made-by"
    if update:
        for name, lines in listings.items():
            (LISTINGS / name).write_text("".join(lines))
        stamp.write_text(rustdoc + "\n")
        return 0
    changes = [
        line
        for name, lines in listings.items()
        for line in difflib.unified_diff(
            (LISTINGS / name).read_text().splitlines(True), lines, name, "now", n=1
        )
    ]
    if not changes:
        return 0
    sys.stderr.writelines(changes)
    if (made_by := stamp.read_text().strip()) != rustdoc:
        print(
            f"NOT COMPARED: api/ is from {made_by}, and {rustdoc} may word it otherwise",
            file=sys.stderr,
        )
        return 0
    print(
        "The public API has changed. A lost line breaks users; for new ones run `scripts/public-api --update`.",
        file=sys.stderr,
    )
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
