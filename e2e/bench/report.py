"""Saved results as a table, and as a chart of the ratios to the floor."""

from statistics import median

_COLOURS = {"configmaps": "#2563eb", "deployments": "#0d9488", "delay": "#b45309"}
_TARGETS = {"all done": 1.3, "one edit": 1.1, "frozen member": 1.5, "CPU": 1.5}
_LEFT, _TOP, _WIDTH, _BAR = 120, 50, 440, 16
_GROUP = _BAR * (len(_COLOURS) + 1)


def table(case, runs):
    """Each figure's median, and its range if there are several runs."""
    lines = [case]
    for figure in runs[0]:
        values = [run[figure] for run in runs]
        spread = f"  ({min(values):.2f} to {max(values):.2f})" if len(runs) > 1 else ""
        lines.append(f"  {figure:<42}{median(values):>9.2f}{spread}")
    return "\n".join(lines)


def chart(results):
    """An SVG with a bar for each median, a whisker for its range and a tick for its target."""
    ratios = {
        (figure, case): [run[f"{figure}, x floor"] for run in results[case]]
        for figure in _TARGETS
        for case in _COLOURS
        if case in results
    }
    scale = _WIDTH / max(*_TARGETS.values(), *(max(each) for each in ratios.values()))
    height = _TOP + _GROUP * len(_TARGETS) + 10
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    for number, (case, colour) in enumerate(_COLOURS.items()):
        parts.append(_text(_LEFT + 110 * number, 18, f"&#9632; {case}", colour))
    parts.append(_text(_LEFT + 330, 18, "| target", "#dc2626"))
    parts.append(_text(_LEFT + scale - 24, _TOP - 10, "the floor", "#555"))
    parts.append(_line(_LEFT + scale, _TOP - 6, _LEFT + scale, height - 16, "#999"))
    for row, (figure, target) in enumerate(_TARGETS.items()):
        top, limit = _TOP + row * _GROUP, _LEFT + scale * target
        parts.append(_text(8, top + _GROUP / 2 - 4, figure, "#111"))
        for number, (case, colour) in enumerate(_COLOURS.items()):
            if values := ratios.get((figure, case)):
                parts += _bar(top + number * _BAR, values, scale, colour)
        parts.append(_line(limit, top - 3, limit, top + _GROUP - _BAR + 1, "#dc2626"))
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 20}" height="{height}" '
        'font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _bar(y, values, scale, colour):
    middle, level = median(values), y + _BAR / 2 - 1
    size = f'width="{scale * middle:.0f}" height="{_BAR - 2}"'
    return [
        f'<rect x="{_LEFT}" y="{y}" {size} fill="{colour}"/>',
        _line(_LEFT + scale * min(values), level, _LEFT + scale * max(values), level, "#111"),
        _text(_LEFT + 4, y + _BAR - 5, f"{middle:.2f}", "white"),
    ]


def _line(x1, y1, x2, y2, colour):
    ends = f'x1="{x1:.0f}" y1="{y1:.0f}" x2="{x2:.0f}" y2="{y2:.0f}"'
    return f'<line {ends} stroke="{colour}" stroke-width="1.5"/>'


def _text(x, y, words, colour):
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}">{words}</text>'
