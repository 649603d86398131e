"""Writing a run's model for use outside thetakit."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from thetakit.core.errors import InputError
from thetakit.runs.folder import SavedRun
from thetakit.runs.output import check_output_file, replacing


def export(run: SavedRun, estimator: Any, out: Path, overwrite: bool) -> dict[str, Any]:
    suffix, form = (".parquet", "Parquet") if run.record["kind"] == "ratings" else (".onnx", "ONNX")
    if out.suffix.lower() != suffix:
        raise InputError(f"A run on {run.record['kind']} is exported as {form}. End the name {out.name} in {suffix}.")
    check_output_file(out, overwrite)
    if suffix == ".parquet":
        from thetakit.export.vectors import to_parquet

        content, facts = to_parquet(estimator)
    elif find_spec("onnx") and find_spec("onnxruntime"):
        from thetakit.export.onnx_file import to_onnx

        content, facts = to_onnx(run, estimator)
    else:
        raise InputError("Exporting to ONNX needs two more packages. Install them: pip install onnx onnxruntime")
    with replacing(out) as draft:
        draft.write_bytes(content)
    return {"file": str(out), "bytes": len(content), **facts}
