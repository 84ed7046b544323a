"""The XML of a URDF file: parsing it as forgivingly as ROS does, and reading attributes with no slip left unsaid."""

from __future__ import annotations

import difflib
import functools
import math
import os
import re
from typing import IO, TypeAlias

from lxml import etree

Element: TypeAlias = etree._Element
Source: TypeAlias = str | os.PathLike[str] | IO[str] | IO[bytes]

MOST_BYTES = 16 * 2**20
_XACRO = "it is an unexpanded xacro file; run xacro on it first"
# ROS reads files with these faults, and none of them makes the parser lose a tag or an attribute.
_HARMLESS = re.compile(
    "WAR_.*|NS_ERR_.*|ERR_(RESERVED_XML_NAME|STRING_NOT_STARTED|VERSION_MISSING|SPACE_REQUIRED|XMLDECL_NOT_FINISHED"
    "|(INVALID|UNSUPPORTED)_ENCODING|NAME_REQUIRED|ENTITYREF_SEMICOL_MISSING|UNDECLARED_ENTITY|DOCUMENT_END)"
)
_UTF_8 = ("UTF-8", "UTF8")
# A declaration that can be read a byte at a time is not itself in UTF-16 or UTF-32.
_NARROW_BUT_DECLARED_WIDE = re.compile(rb"""(?i)\s*<\?xml[^>]*encoding\s*=\s*["'](UTF-?(16|32)[\w-]*|UCS-?[24])""")
_MOST_FAULTS = 100  # The parser reports no more than these.
_ATTRIBUTES = {
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "axis": ("xyz",),
    "limit": ("lower", "upper", "effort", "velocity", "acceleration", "deceleration", "jerk"),
    "mimic": ("joint", "multiplier", "offset"),
}


def parse(source: Source) -> Element:
    """The <robot> element, with its own namespace taken off every tag."""
    if hasattr(source, "read"):
        text = source.read(MOST_BYTES + 1)
    else:
        with open(os.fspath(source), "rb") as file:
            text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
    data, encoding = (text.encode(errors="replace"), "utf-8") if isinstance(text, str) else (text, None)
    if encoding is None and (wide := _NARROW_BUT_DECLARED_WIDE.match(data)):
        declared = wide[1].decode()
        raise ValueError(f'it is not in the encoding that it declares, {declared}; declare encoding="UTF-8"')
    # The parser would not end a comment at "--->", and so would drop the tags up to the next one.
    data = re.sub(rb"(?s)<!--.*?(-->|\Z)", lambda comment: b"\n" * comment[0].count(b"\n"), data)
    parser = etree.XMLParser(recover=True, encoding=encoding, resolve_entities=False, no_network=True)
    root = etree.fromstring(data.lstrip() or b" ", parser)
    faults, skipped = parser.error_log, data[: len(data) - len(data.lstrip())].count(b"\n")
    may_hide_more = len(faults) >= _MOST_FAULTS and faults.filter_from_fatals()
    for fault in faults:
        if root is None or may_hide_more or not _HARMLESS.fullmatch(fault.type_name):
            raise ValueError(f"it is not well-formed XML ({fault.message.strip()}: line {fault.line + skipped})")
    # After one fault, the parser says nothing of a file that ends early, and it stops at a byte that it cannot decode.
    if faults.filter_from_fatals() and not re.search(rb"</(\w+:)?robot\s*>", data):
        raise ValueError("it is not well-formed XML (it ends without </robot>)")
    if re.search(rb"(?s)</robot\s*>.*<(link|joint)\s", data.rsplit(b"<robot", 1)[-1]):
        raise ValueError("it has a <link> or a <joint> after </robot>")
    document = root.getroottree().docinfo
    if faults.filter_types([etree.ErrorTypes.ERR_INVALID_ENCODING]) and document.encoding.upper() not in _UTF_8:
        raise ValueError(f"it is not in the encoding that it declares, {document.encoding}")
    if declarations := document.internalDTD:
        for entity in declarations.iterentities():
            raise ValueError(f"it declares the XML entity {entity.name!r}; write its value out")
    prefix = re.sub(r"[^:}]*$", "", root.tag)
    for element in root.iter(etree.Element):
        if element.prefix == "xacro" or element.tag.startswith("xacro:"):
            raise ValueError(f"it has <xacro:{re.split('[:}]', element.tag)[-1]}>, so {_XACRO}")
        if prefix and re.fullmatch(re.escape(prefix) + r"\w+", element.tag):
            element.tag = element.tag.removeprefix(prefix)
    for text in root.xpath("joint/text()[contains(., '=')] | link/inertial/text()[contains(., '=')]"):
        owner = text.getparent().getparent() if text.is_tail else text.getparent()
        raise ValueError(f"{title_of(owner)} has the text {text.strip()!r} outside any tag")
    if root.tag != "robot":
        raise ValueError(f"it starts with <{root.tag}>, but a URDF file starts with <robot>")
    return root


def title_of(element: Element) -> str:
    """What an error calls a joint, a link, or a link's <inertial>."""
    if element.tag == "inertial":
        return f"the <inertial> of {title_of(element.getparent())}"
    return f"{element.tag} {element.get('name', '')!r}"


@functools.lru_cache(1024)
def _resembles(name: str, tag: str) -> bool:
    is_from_sdf = tag == "origin" and name in ("pose", "xyz", "rpy")
    return is_from_sdf or bool(difflib.get_close_matches(name.lower(), [tag], cutoff=0.75))


def child_of(element: Element, tag: str) -> Element | None:
    """The child of this name. Where there is none, nothing else in the element may look as if it were meant for it."""
    found = element.findall(tag)
    contents = [[sorted(part.items()) for part in child.iter(etree.Element)] for child in found if len(found) > 1]
    if any(other != contents[0] for other in contents):
        raise ValueError(f"{title_of(element)} has two <{tag}> that differ, but it takes one")
    if found:
        return found[0]
    for other in element.iterdescendants(etree.Element):
        if _resembles(other.tag, tag):
            raise ValueError(
                f"{title_of(element)} has <{other.tag}> in <{other.getparent().tag}>, "
                f"but it takes <{tag}> in <{element.tag}>"
            )
    for name in element.attrib:
        if name.lower() == tag or (tag == "origin" and name in _ATTRIBUTES[tag]):
            raise ValueError(f"{title_of(element)} has the attribute {name}=, but it takes a tag <{tag}>")
    return None


def _refuse_strays(element: Element, child: Element, attribute: str) -> None:
    """A default stands in for an attribute only where the tag holds nothing that could have been meant for it."""
    strays = [f"{name}=" for name in child.attrib if name not in _ATTRIBUTES[child.tag] and ":" not in name]
    strays += [f"<{inner.tag}>" for inner in child.iterchildren(etree.Element)]
    strays += [f"the text {child.text.strip()!r}"] if (child.text or "").strip() else []
    if strays:
        raise ValueError(f"{title_of(element)} has {strays[0]} in its <{child.tag}>, but no {attribute}=")


def text_of(element: Element, tag: str, attribute: str, default: str | None = None) -> str:
    """An attribute of the element's child `tag`, or with "." one of its own."""
    child = element if tag == "." else child_of(element, tag)
    value: str | None = None if child is None else child.get(attribute)
    if value is None:
        if default is None:
            raise ValueError(f"{title_of(element)} has no {attribute if tag == '.' else f'<{tag} {attribute}=...>'}")
        if child is not None:
            _refuse_strays(element, child, attribute)
        return default
    if re.search(r"\$[{(]", value):
        raise ValueError(f"it has {attribute}={value!r}, so {_XACRO}")
    return value.strip()


def numbers_of(element: Element, tag: str, attribute: str, default: str | None = None) -> list[float]:
    """As many numbers as the default has, or else one. Only a limit may be infinite."""
    text, count = text_of(element, tag, attribute, default), len((default or "0").split())
    try:
        values = [float(field) for field in text.split()]
    except ValueError:
        values = []
    if len(values) != count or not all(math.isfinite(x) or (tag == "limit" and math.isinf(x)) for x in values):
        wanted = "a number" if count == 1 else f"{count} numbers, with spaces between"
        raise ValueError(f"{title_of(element)} has <{tag} {attribute}={text!r}>, but it takes {wanted}")
    return values
