"""A self-contained HTML page. Whatever is put on it stays text."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from html import escape

from bev.arrays import Array
from bev.io.pictures import encode_picture
from bev.viz.panels import Colour

_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 1400px; margin: 2em auto; padding: 0 1em;
       color: #1c1e24; background: white; overflow-wrap: break-word }
h2 { margin-top: 1.8em; border-bottom: 1px solid #bbb }
h4, h5 { margin: 1em 0 .3em; font-size: 1em }
h5 { font-weight: normal }
table { border-collapse: collapse; margin: .8em 0; font-variant-numeric: tabular-nums }
caption, figcaption { text-align: left; font-size: 13px; color: #555 }
td, th { padding: .25em .9em; border-bottom: 1px solid #ddd; text-align: right }
tr > :first-child { text-align: left }
figure { margin: .3em 0; min-width: 0 }
img { max-width: 100%; display: block }
summary { cursor: pointer }
.row { display: flex; align-items: flex-start; gap: 0 8px }
.wrapping { flex-wrap: wrap; gap: 0 2em }
.swatch { display: inline-block; width: .9em; height: .9em; margin: 0 .3em 0 1em }
"""


class Page:
    """Text, tables and pictures, in the order in which they are added."""

    def __init__(self, title: str) -> None:
        self._parts = [
            '<!doctype html><html lang="en">',
            '<meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            _element("title", title),
            f"<style>{_STYLE}</style>",
        ]
        self.text(title, "h1")

    def text(self, text: str, tag: str = "p") -> None:
        self._parts.append(_element(tag, text))

    def table(self, columns: Mapping[str, Mapping[str, float | str]], caption: str = "") -> None:
        """From cells by column, then by row. A cell that is missing stays blank."""
        row_names = dict.fromkeys(row for column in columns.values() for row in column)
        with self._inside("<table>", "</table>"):
            if caption:
                self.text(caption, "caption")
            headers = "".join(_element("th", name) for name in columns)
            self._parts.append(f"<tr><th></th>{headers}</tr>")
            for row in row_names:
                cells = "".join(_cell(column.get(row, "")) for column in columns.values())
                self._parts.append(f"<tr>{_element('th', row)}{cells}</tr>")

    def picture(self, rgb: Array, title: str, kind: str = "png") -> None:
        """A picture under its title. `kind` is "jpeg" for photographs."""
        content = base64.b64encode(encode_picture(rgb, f".{kind}")).decode()
        with self._inside("<figure>", "</figure>"):
            self.text(title, "figcaption")
            source = f"data:image/{kind};base64,{content}"
            self._parts.append(f'<img alt="{escape(title)}" src="{source}">')

    def legend(self, colours: Mapping[str, Colour]) -> None:
        with self._inside("<p>", "</p>"):
            for name, (red, green, blue) in colours.items():
                style = f"background: rgb({red:d}, {green:d}, {blue:d})"
                self._parts.append(f'<span class="swatch" style="{style}"></span>{escape(name)}')

    def row(self, wrapping: bool = False) -> AbstractContextManager[None]:
        """What is added inside stands side by side, and either shrinks to fit or wraps."""
        classes = "row wrapping" if wrapping else "row"
        return self._inside(f'<div class="{classes}">', "</div>")

    def folded(self, summary: str) -> AbstractContextManager[None]:
        """What is added inside shows when the summary is clicked."""
        return self._inside(f"<details>{_element('summary', summary)}", "</details>")

    def encoded(self) -> bytes:
        return "\n".join([*self._parts, "</html>"]).encode(errors="replace")

    @contextmanager
    def _inside(self, opening: str, closing: str) -> Iterator[None]:
        self._parts.append(opening)
        yield
        self._parts.append(closing)


def _cell(value: float | str) -> str:
    return _element("td", value if isinstance(value, str) else f"{value:.3f}")


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
