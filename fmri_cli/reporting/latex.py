"""Text and tables that pdfLaTeX compiles, whatever the text holds, and that fit on the page."""

import re
import unicodedata
from collections.abc import Sequence

_NEEDS = r"% Needs \usepackage[T1]{fontenc} \usepackage{booktabs,graphicx,rotating}"
_UPRIGHT_LETTERS = 130  # a wider table is turned sideways
_ROWS = {"table": 32, "sidewaystable": 24}  # that fit on a page, under a long caption
_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu pi rho sigma tau phi chi psi omega"
_SIGNS = "Delta pm leq geq neq approx surd infty"
_MATH = dict(zip("αβγδεζηθκλμπρστφχψωΔ±≤≥≠≈√∞", f"{_GREEK} {_SIGNS}".split(), strict=True))
_ESCAPES = str.maketrans(
    {
        **{mark: rf"\{mark}" for mark in "&%$#_{}"},
        **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a row's end, they would be its options
        **{mark: rf"$\{name}$" for mark, name in _MATH.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "\N{MINUS SIGN}": "$-$",
    }
)
# All but the Latin letters and the punctuation of the T1 fonts.
_FOREIGN = re.compile(
    r"[^\s -~\xa1-\u0125\u0128-\u0137\u0139-\u013e\u0141-\u0148\u014a-\u0165\u0168-\u017e\u0218-\u021b"
    r"\u2013\u2014\u2018-\u201a\u201c-\u201e\u2022\u2026\u20ac\u2122\u2190-\u2193]+"
)


def latex_text(text: str) -> str:
    spaced = re.sub(r"[^\S\n]", " ", unicodedata.normalize("NFC", text))
    visible = "".join(c for c in spaced if c == "\n" or unicodedata.category(c) not in ("Cc", "Cf"))
    return _FOREIGN.sub(_with_stand_in, re.sub(r"([-,])(?=\1)", r"\1{}", visible.translate(_ESCAPES)))


def _with_stand_in(found: re.Match[str]) -> str:
    """XeLaTeX and LuaLaTeX get the text. pdfLaTeX would stop, so it gets bare letters or code points."""
    bare = (c for c in unicodedata.normalize("NFD", found[0]) if not unicodedata.combining(c))
    plain = "".join(c if c.isascii() and c.isalnum() else f"(U+{ord(c):04X})" for c in bare)
    return rf"\ifdefined\Umathchar{{}}{found[0]}\else{{}}{plain}\fi{{}}"


def latex_table(cells: Sequence[Sequence[str]], caption: str) -> str:
    """`cells` are the headings, then the rows. A long table goes on under the same number and caption."""
    head, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in cells)
    letters = sum(max(map(len, column)) + 2 for column in zip(*cells, strict=True))
    kind = "table" if letters <= _UPRIGHT_LETTERS else "sidewaystable"
    lines, size, title = [_NEEDS], _ROWS[kind], latex_text(caption)
    for start in range(0, max(len(rows), 1), size):
        lines += [rf"\begin{{{kind}}}[htbp]", r"\centering"]
        lines += [
            rf"\addtocounter{{table}}{{-1}}\caption[]{{(continued) {title}}}"
            if start
            else rf"\caption{{{title}}}"
        ]
        lines += [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", r"\toprule", head, r"\midrule"]
        lines += [*rows[start : start + size], r"\bottomrule", r"\end{tabular}}", rf"\end{{{kind}}}"]
    return "\n".join(lines) + "\n"
