"""A Jupyter notebook's cells and what they printed."""

import json
import re

from timeslip_readers.content import Content, ContentBuilder, Unreadable
from timeslip_readers.web import html

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read(source: str) -> Content:
    notebook, draft = json.loads(source), ContentBuilder()
    if "worksheets" in notebook:
        raise Unreadable("a notebook in an old format: save it again with Jupyter")
    for number, cell in enumerate(notebook["cells"], 1):
        draft.add("".join(cell.get("source") or ""), f"cell {number}, line", 1)
        for output in cell.get("outputs") or []:
            label, shown = f"cell {number}, output", output.get("data", {})
            # Beside a richer form, the plain one is often only the name of an object.
            if "text/html" in shown and html.write("".join(shown["text/html"]), draft, label):
                continue
            if output.get("output_type") == "error":
                trace = "\n".join(output.get("traceback") or [f"{output['ename']}: {output['evalue']}"])
                draft.add(_COLOUR.sub("", trace), label)
            elif "application/json" in shown:
                draft.add(json.dumps(shown["application/json"], ensure_ascii=False), label)
            else:
                text = output.get("text") or shown.get("text/markdown") or shown.get("text/plain", "")
                draft.add(_COLOUR.sub("", "".join(text)), label)
    return draft.finish()
