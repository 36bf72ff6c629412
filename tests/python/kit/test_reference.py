"""docs/kit.md names everything that the kit's headers make public."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
# Users pass these on, and never look inside.
OPAQUE = {"GridTicket", "ReduceStorage"}
DECLARATION = re.compile(
    r"(?:#define|struct|class|enum class|using) (\w+)"
    r"|(?!template|.*operator)(?:[\w:<>\[\]&*,]+ )+(\w+)(?:\(|\[| =|;)"
)


def public_names(header):
    """Those at the top level and those of members, which clang-format indents by two spaces."""
    text = re.sub(
        r"namespace detail \{.*?\}  // namespace detail|^ private:.*?^\};",
        "",
        header.read_text(),
        flags=re.DOTALL | re.MULTILINE,
    )
    has_members = False
    for line in text.splitlines():
        is_member = has_members and re.match(r"  \S", line)
        if (is_member or re.match(r"\S", line)) and (found := DECLARATION.match(line.strip())):
            yield found[1] or found[2]
        if opened := re.match(r"(struct|class) (\w+).*\{$", line):
            has_members = opened[1] == "struct" and opened[2] not in OPAQUE
        elif line in (" public:", "};"):
            has_members = line == " public:"
        elif re.match(r"\S", line) and not line.startswith("#"):
            has_members = False


def test_every_public_name_is_in_the_reference():
    names = {
        name
        for header in (ROOT / "include/gridstride/kit").glob("*.*")
        for name in public_names(header)
    }
    assert {"grid_stride", "add_product", "check_all", "pack_bytes", "quotient"} <= names
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/kit.md").read_text()))
    assert names - set(re.findall(r"\w+", quoted)) == set()
