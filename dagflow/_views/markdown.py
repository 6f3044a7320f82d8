"""Markdown as a tree of harmless elements, which the browser builds without parsing any markup."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

Tree = list[Any]  # Each item is text, or a list of a tag, its attributes and a tree.

_LINK = re.compile("https?://|mailto:", re.I)
_SCROLLS = {"tabindex": 0}  # So that a keyboard can scroll it.


def tree_of(text: str) -> Tree:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    try:
        return _children(SyntaxTreeNode(parser.parse(text)))
    except RecursionError:
        return as_code(text)


def as_code(text: str) -> Tree:
    return [["pre", _SCROLLS, [text]]]


def _children(node: SyntaxTreeNode) -> Tree:
    return [item for child in node.children for item in _items(child)]


def _items(node: SyntaxTreeNode) -> Tree:
    match node.type:
        case "text":
            return [node.content]
        case "fence" | "code_block":
            return as_code(node.content)
        case "code_inline":
            return [["code", {}, [node.content]]]
        case "softbreak" | "hardbreak":
            return [["br", {}, []]]
        case "link" | "image":  # A picture would be loaded from outside, so it is only a link.
            address = str(node.attrs.get("href") or node.attrs.get("src"))
            link = {"href": address, "rel": "noopener noreferrer", "target": "_blank"}
            words = _children(node) or [address]
            return [["a", link, words]] if _LINK.match(address) else words
        case "heading":  # Below the page's own.
            return [[f"h{min(int(node.tag[1]) + 2, 6)}", {}, _children(node)]]
    if node.type == "inline" or node.hidden:
        return _children(node)
    start = {"start": node.attrs["start"]} if "start" in node.attrs else {}
    return [[node.tag, start, _children(node)]]
