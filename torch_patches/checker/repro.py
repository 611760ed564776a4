"""Writes a script that shows a fault without this package."""

import io
import pprint
import shutil
import textwrap
from pathlib import Path

import torch
from torch_patches.checker.process import Job
from torch_patches.checker.report import Report
from torch_patches.errors import UsageError
from torch_patches.runtime import active


def write_repro(job: Job, report: Report, name: str, export: int) -> Path:
    """For the first step that fails, in the script's export of this number."""
    assert job.repro is not None
    step, failure = next(iter(report.failures.items()))
    folder, source = Path(job.repro), Path(job.script).resolve()
    script = folder / ("repro.py" if export == 1 else f"repro_{export}.py")
    template = Path(__file__).with_name("repro_script.py").read_text(encoding="utf-8")
    heading = template.splitlines()[0].encode()
    is_ours = script.is_file() and script.read_bytes().startswith(heading)
    for path in (script, script.with_suffix(".pt")):
        if path.resolve() == source or (path.exists() and not is_ours):
            raise UsageError(f"It would overwrite {path}. Name another folder.")
    (folder / "source").mkdir(parents=True, exist_ok=True)
    if source.parent != folder / "source":
        shutil.copyfile(source, folder / "source" / source.name)
    facts, inputs = dict(failure), io.BytesIO()
    torch.save(facts.pop("calls"), inputs)
    facts |= {
        "step": step,
        "file": job.options.get("program"),
        "export": export,
        "inputs": script.with_suffix(".pt").name,
        "script": str(source),
        "arguments": job.arguments,
    }
    cell = report.cells[step]
    where = "with the torch-patches series" if active() else "without patches"
    lines = [f"{name}: {step} is {cell.verdict} on torch {torch.__version__}, {where}."]
    comment = textwrap.indent("\n".join(lines + cell.explain()), "# ")
    settings = f"{comment}\nFAULT = {pprint.pformat(facts, sort_dicts=False)}"
    text = template.replace("FAULT: dict[str, Any] = {}", settings)
    script.write_text(text, encoding="utf-8")
    script.with_suffix(".pt").write_bytes(inputs.getvalue())
    return script
