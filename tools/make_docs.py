"""Write all that is made from the code: the type stub, and the reference pages, schema and operators in docs/.

    python tools/make_docs.py [PHOTO]

Without a photo, the picture is left as it is.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from dfonnx.commands.table import COMMANDS, settings_of
from dfonnx.measures.table import MEASURES
from dfonnx.mutations.space import Space
from dfonnx.options.declaring import flag, options_of
from dfonnx.options.operators import OPERATORS
from dfonnx.options.shared import ModelSettings, RunSettings, Settings
from dfonnx.report.glossary import GLOSSARY
from generating.reference import api_page
from generating.schema import schema_text
from generating.stub import stub

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
SIDE, GAP, LABEL = 96, 4, 20
INTRODUCTION = """# Options

`--min-accuracy` on the command line is `min_accuracy` in [dfonnx.toml](commands.md#dfonnxtoml) and in Python.
A command's `--help` shows its usual options, and `--help-all` every one.
`tools/make_docs.py` writes this page from the code.
"""


def options_page() -> str:
    sections = [
        ("Every analysis: running", RunSettings, ()),
        ("Every analysis: feeding and reading the model", ModelSettings, options_of(RunSettings)),
        ("Every analysis that takes DATA", Settings, options_of(ModelSettings)),
        *((f"`{name}`", settings_of(name), options_of(Settings)) for name in COMMANDS),
    ]
    text = INTRODUCTION
    for title, kind, shared in sections:
        rows = []
        for name, option in options_of(kind).items():
            usage = f"{option.short or flag(f'no_{name}' if option.default is True else name)} {option.metavar}".strip()
            words = f"Do not {option.help[0].lower()}{option.help[1:]}" if option.default is True else option.help
            words += f" Default {option.default}." * bool(option.default and option.metavar)
            words += " Repeatable." * option.repeatable + f" In Python, `{name}=`." * bool(option.short)
            rows += ["| `" + usage.replace("|", "\\|") + f"` | {words} |\n"] * (name not in shared)
        text += f"\n## {title}\n" * bool(rows or kind.unused)
        text += f"\n| Option | Meaning |\n|---|---|\n{''.join(rows)}" * bool(rows)
        text += f"\nIt does not take {', '.join(f'`{flag(name)}`' for name in kind.unused)}.\n" * bool(kind.unused)
    return text + _measures()


def _measures() -> str:
    text = "\n## Measures\n\n| Measure | Meaning | Limits | Tasks |\n|---|---|---|---|\n"
    for name, each in MEASURES.items():
        limits = ["`--min`" if each.higher_is_better else "`--max`", *["`--max-drop`"] * each.has_drop]
        key = f"[{each.by.upper()}]" * bool(each.by)
        text += f"| `{name}{key}` | {each.meaning} | {', '.join(limits)} | {', '.join(each.tasks)} |\n" * bool(
            each.meaning
        )
    return text


def glossary_page() -> str:
    text = (
        "# Glossary\n\nA [report](reports.md) explains each of these terms where it first uses it. "
        "[Methods](methods.md) has the exact\ndefinitions. `tools/make_docs.py` writes this page from the code.\n"
    )
    for title, terms in GLOSSARY.items():
        rows = "".join(f"| {term.name} | {term.meaning} |\n" for term in terms)
        text += f"\n## {title}\n\n| Term | Meaning |\n|---|---|\n{rows}"
    return text


def operators_picture(photo: str) -> Image.Image:
    """Each operator at severities 1, 3 and 5."""
    source = np.asarray(ImageOps.fit(Image.open(photo).convert("RGB"), (SIDE, SIDE)))
    width, height = 3 * (SIDE + GAP) + 3 * GAP, SIDE + LABEL + 2 * GAP
    sheet = Image.new("RGB", (3 * width, -(-(len(OPERATORS) + 1) // 3) * height), "white")
    for number, name in enumerate(["the source", *OPERATORS]):
        images, (left, top) = source[None], (number % 3 * width + GAP, number // 3 * height)
        if name in OPERATORS:
            space = Space("paper", [name])
            points = np.repeat([[0.2], [0.6], [1.0]], space.size, axis=1)
            images = space.mutants(points, np.zeros(3, int)).render(np.stack([source] * 3))
        ImageDraw.Draw(sheet).text((left, top + 2), name, "black", ImageFont.load_default(14))
        for column, image in enumerate(images):
            sheet.paste(Image.fromarray(image), (left + column * (SIDE + GAP), top + LABEL))
    return sheet


if __name__ == "__main__":
    (ROOT / "dfonnx/__init__.pyi").write_text(stub(), encoding="utf-8")
    (DOCS / "api.md").write_text(api_page(), encoding="utf-8")
    (DOCS / "options.md").write_text(options_page(), encoding="utf-8")
    (DOCS / "glossary.md").write_text(glossary_page(), encoding="utf-8")
    (DOCS / "result.schema.json").write_text(schema_text() + "\n", encoding="utf-8")
    if sys.argv[1:]:
        operators_picture(sys.argv[1]).save(DOCS / "images/operators.jpg", quality=90, subsampling=0)
