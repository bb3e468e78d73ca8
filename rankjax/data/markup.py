"""HTML for notebooks."""

from html import escape

import pandas as pd


def display(heading: str, *parts: pd.DataFrame | str | tuple[str, pd.DataFrame]) -> str:
    """Tables, paragraphs, and titled tables that start folded. The classes keep names from being typeset as maths."""

    def html(part: pd.DataFrame | str | tuple[str, pd.DataFrame]) -> str:
        if isinstance(part, tuple):
            return f"<details><summary>{escape(part[0])}</summary>{html(part[1])}</details>"
        if isinstance(part, str):
            return f"<p>{escape(part)}</p>" if part else ""
        return part.to_html(index=False, border=0)

    body = "".join(map(html, parts))
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(heading)}</b></p>{body}</div>'
