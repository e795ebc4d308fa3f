"""A self-contained HTML page. Whatever is put on it stays text."""

import base64
from collections.abc import Mapping
from html import escape

from bev.arrays import Array
from bev.io.pictures import encode_picture

_STYLE = (
    "body{font:15px system-ui,sans-serif;max-width:1200px;margin:2em auto;padding:0 1em;color:#1c1e24}"
    "img{max-width:100%;display:block;margin:.5em 0}table{border-collapse:collapse;margin:.8em 0}"
    "td,th{padding:.25em .9em;border-bottom:1px solid #ddd;text-align:right}tr>:first-child{text-align:left}"
)


class Page:
    def __init__(self, title: str) -> None:
        head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{escape(title)}</title>'
        self._parts = [f'<!doctype html><html lang="en">{head}<style>{_STYLE}</style>']
        self.text(title, "h1")

    def text(self, text: str, tag: str = "p") -> None:
        self._parts.append(_element(tag, text))

    def table(self, columns: Mapping[str, Mapping[str, float]]) -> None:
        rows = ["<th></th>" + "".join(_element("th", name) for name in columns)]
        for row in dict.fromkeys(row for column in columns.values() for row in column):
            cells = (
                _element("td", f"{column[row]:.3f}" if row in column else "")
                for column in columns.values()
            )
            rows.append(_element("th", row) + "".join(cells))
        self._parts.append(f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>")

    def picture(self, rgb: Array, description: str, kind: str = "jpeg") -> None:
        content = base64.b64encode(encode_picture(rgb, f".{kind}")).decode()
        self._parts.append(
            f'<img alt="{escape(description)}" src="data:image/{kind};base64,{content}">'
        )

    def encoded(self) -> bytes:
        return "\n".join([*self._parts, "</html>"]).encode(errors="replace")


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
