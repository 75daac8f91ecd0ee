"""Find a model's inference.py, and any script that was put in the wrong place."""

from pathlib import Path

from sagemaker_tfs.models.discovery import Layout

SCRIPT_NAME = "inference.py"


def find(code_dir: Path, program: str | None) -> Path | None:
    candidates = (code_dir / name for name in (SCRIPT_NAME, program) if name)
    return next((path for path in candidates if path.is_file()), None)


def strays(layout: Layout, script: Path | None, program: str | None) -> list[str]:
    code = layout.root / "code"
    folders = {layout.root}
    for model in layout.models:
        folders |= {model.path, *model.versions.values()}
    found = {folder / name for folder in folders for name in (SCRIPT_NAME, f"code/{SCRIPT_NAME}")}
    found |= {path for path in layout.files if path.name == SCRIPT_NAME}
    if script is None:
        found |= {*code.glob("*.py"), *code.glob(f"*/{SCRIPT_NAME}")}
    warnings = [
        f"{layout.show(path)} is not used: the script must be code/{SCRIPT_NAME} at the top of "
        "the model directory, or a file in code/ that SAGEMAKER_PROGRAM names"
        for path in sorted(found)
        if path != script and path.is_file()
    ]
    if script is None and program:
        warnings.append(f"SAGEMAKER_PROGRAM names {program!r}, which is not in code/")
    return warnings
