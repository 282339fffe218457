"""Draws a terminal's output, from stdin, as SVG. Each line has one style: terminal_svg.py PROMPT."""

import html
import re
import sys

STYLES = {"1": 'font-weight="bold"', "31": 'fill="#ff7b72"', "32": 'fill="#7ee787"', "33": 'fill="#e3b341"'}
ESCAPE = re.compile(r"\x1b\[(\d+)m")
LINE_HEIGHT = 19
WIDTH = 880


def main(prompt: str) -> None:
    lines = [prompt, *sys.stdin.read().splitlines()]
    height = LINE_HEIGHT * len(lines) + 24
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" xml:space="preserve">'
    )
    print('<rect width="100%" height="100%" rx="8" fill="#161b22"/>')
    print('<g font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="14" fill="#e6edf3">')
    for number, line in enumerate(lines, start=1):
        escape = ESCAPE.match(line)
        style = STYLES[escape[1]] if escape else ""
        text = html.escape(ESCAPE.sub("", line)).replace(" ", "\N{NO-BREAK SPACE}")
        print(f'<text x="16" y="{LINE_HEIGHT * number + 8}" {style}>{text}</text>')
    print("</g></svg>")


if __name__ == "__main__":
    main(sys.argv[1])
