"""Report blocks (headings, paragraphs and tables) and their HTML, Markdown and LaTeX output."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

# Control characters, which drive terminals, and those that reverse the text after them.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*"},  # They would be options of the row before.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "×": r"$\times$",
}


class Heading(NamedTuple):
    text: str


class Table(NamedTuple):
    columns: str
    """A letter for each column: l to align left, r to align right."""
    header: Sequence[str]
    """Empty for a list of names and values."""
    rows: Sequence[Sequence[str]]


Report = list[Heading | Table | str]


class Reportable(ABC):
    """An object that a notebook displays as its report."""

    @abstractmethod
    def build_report(self) -> Report: ...

    def to_markdown(self) -> str:
        return _render_report(
            self.build_report(), _render_markdown_table, _escape_markdown, "### {}", "{}"
        )

    def to_latex(self) -> str:
        """`tabular`s for the booktabs package, with the sentences as comments."""
        return _render_report(
            self.build_report(), _render_latex_table, _collapse_whitespace, "% {}", "% {}"
        )

    def _repr_html_(self) -> str:
        paragraph = '<p style="white-space: pre-wrap">{}</p>'
        body = _render_report(
            self.build_report(), _render_html_table, _escape_html, "<h4>{}</h4>", paragraph
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'  # Or $…$ is typeset.


def escape_unprintable(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\t", " ")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _render_report(
    report: Report,
    render_table: Callable[[Table], str],
    escape: Callable[[str], str],
    heading_template: str,
    paragraph_template: str,
) -> str:
    def render_block(block: Heading | Table | str) -> str:
        if isinstance(block, Table):
            return render_table(block)
        if isinstance(block, Heading):
            return heading_template.format(escape(block.text))
        return paragraph_template.format(escape(block))

    return "\n\n".join(map(render_block, report)) + "\n"


def _collapse_whitespace(text: str) -> str:
    return " ".join(escape_unprintable(text).split())


def _escape_html(text: str) -> str:
    # A span for each dollar keeps the typesetters that disregard the classes from pairing them.
    return html.escape(escape_unprintable(text)).replace("$", "<span>$</span>")


def _render_html_table(table: Table) -> str:
    def render_row(cells: Sequence[str], tag: str) -> str:
        alignments = ("left" if column == "l" else "right" for column in table.columns)
        parts = (
            f'<{tag} style="text-align: {alignment}">{_escape_html(cell)}</{tag}>'
            for alignment, cell in zip(alignments, cells, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    head = f"<thead>{render_row(table.header, 'th')}</thead>" if table.header else ""
    body = "".join(render_row(row, "td") for row in table.rows)
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _escape_markdown(text: str) -> str:
    """An underscore inside a word means nothing in Markdown, and is left readable."""
    special_characters = r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])|^[-+#](?!\d)|#$"
    return re.sub(special_characters, r"\\\g<0>", _collapse_whitespace(text))


def _render_markdown_table(table: Table) -> str:
    header = table.header or [""] * len(table.columns)
    rows = [[_escape_markdown(cell) for cell in row] for row in (header, *table.rows)]
    rows.insert(1, [":--" if column == "l" else "--:" for column in table.columns])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape_latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(char, char) for char in _collapse_whitespace(text))
    return re.sub(r"([-'])(?=\1)", r"\1{}", escaped)  # Prevent ligatures.


def _render_latex_table(table: Table) -> str:
    def render_row(cells: Sequence[str]) -> str:
        return " & ".join(map(_escape_latex, cells)) + r" \\"

    head = [render_row(table.header), r"\midrule"] if table.header else []
    lines = [r"\toprule", *head, *map(render_row, table.rows), r"\bottomrule"]
    return "\n".join([rf"\begin{{tabular}}{{{table.columns}}}", *lines, r"\end{tabular}"])
