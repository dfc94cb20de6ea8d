"""Draw step times as an SVG bar chart, in speeds relative to each model's fastest peer."""

from dataclasses import dataclass
from html import escape

WIDTH, NAMES_END, BARS_START, BARS_WIDTH = 720, 16, 180, 400
BAR_PITCH, GROUP_GAP, TOP = 18, 14, 44
OURS, LOST, PEER = "#1f6feb", "#cf222e", "#afb8c1"


@dataclass(frozen=True)
class Group:
    model: str
    step_ms: dict[str, float]  # by program; one is cohort

    def speeds(self) -> dict[str, float]:
        best = min(time for name, time in self.step_ms.items() if name != "cohort")
        return {name: best / time for name, time in self.step_ms.items()}


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y + 12:.0f}"{style}>{escape(text)}</text>'


def bar(y: int, name: str, speed: float, step_ms: float, scale: float) -> list[str]:
    lost = name == "cohort" and speed < 1
    colour = LOST if lost else OURS if name == "cohort" else PEER
    time = f"{step_ms:,.0f}" if step_ms >= 100 else f"{step_ms:.3g}"
    figures = f"{speed:.2f}x, {time} ms" + (", lost" if lost else "")
    return [
        label(BARS_START - 8, y, name, ' text-anchor="end"'),
        f'<rect x="{BARS_START}" y="{y}" width="{speed * scale:.1f}" height="15" fill="{colour}"/>',
        label(BARS_START + speed * scale + 6, y, figures),
    ]


def draw(caption: str, groups: list[Group]) -> str:
    scale = BARS_WIDTH / max(max(group.speeds().values()) for group in groups)
    bold = ' font-weight="bold"'
    parts, y = [label(NAMES_END, 12, caption, bold)], TOP
    for group in groups:
        parts.append(label(NAMES_END, y, group.model, bold))
        for name, speed in group.speeds().items():
            parts += bar(y, name, speed, group.step_ms[name], scale)
            y += BAR_PITCH
        y += GROUP_GAP
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}"',
        '     font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{y}" fill="white"/>',
    ]
    return "\n".join([*head, *parts, "</svg>", ""])
