"""Makes docs/tutorial.ipynb from tutorial.md, whose `python` and `bash` blocks become cells."""

import re
from pathlib import Path

import nbformat
from nbformat import v4

DOCS = Path(__file__).parents[1]


def notebook(page: str) -> str:
    parts = re.split(r"^```(python|bash)\n(.*?)\n```$", page, flags=re.S | re.M)
    cells = [v4.new_markdown_cell(parts[0].strip())]
    for language, code, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        cells.append(v4.new_code_cell(code if language == "python" else f"%%bash -e\n{code}"))
        cells += [v4.new_markdown_cell(text.strip())] if text.strip() else []
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return nbformat.writes(v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})) + "\n"


if __name__ == "__main__":
    made = notebook((DOCS / "tutorial.md").read_text("utf-8"))
    (DOCS / "tutorial.ipynb").write_text(made, "utf-8")
