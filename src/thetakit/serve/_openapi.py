"""How the routes describe themselves. They read their own bodies, which FastAPI therefore cannot describe."""

from pydantic import BaseModel, Field

from thetakit.serve._requests import JSON, MOST_FILES, MULTIPART

JsonSchema = dict[str, object]

_TEXT: JsonSchema = {"type": "string"}
_FILE: JsonSchema = {"type": "string", "format": "binary"}
_CELL: JsonSchema = {"type": ["string", "number", "boolean", "null"]}
_ROWS: JsonSchema = {"type": "array", "minItems": 1, "items": {"type": "object", "additionalProperties": _CELL}}


class Health(BaseModel):
    """What does not apply to the model is left out."""

    status: str = "ok"
    kind: str
    model: str
    task: str
    max_upload_mb: float
    max_megapixels: float | None = Field(default=None, description="The largest picture.")
    columns: list[str] | None = Field(default=None, description="The columns that a table must have.")
    classes: list[str] | None = None
    positive: str | None = Field(default=None, description="The class that the threshold is for.")
    threshold: float | None = Field(default=None, description="The probability from which that class is predicted.")
    min_confidence: float | None = Field(default=None, description="A less confident prediction is null.")


def predict_pictures(max_upload: float) -> JsonSchema:
    pictures: JsonSchema = {"type": "array", "items": _FILE, "minItems": 1, "maxItems": MOST_FILES}
    return _operation({MULTIPART: _object(file=pictures), "image/*": _FILE}, _predictions(), max_upload)


def explain_picture(max_upload: float) -> JsonSchema:
    success = _response("The picture under its map.", {"image/png": _FILE})
    return _operation({MULTIPART: _object(file=_FILE), "image/*": _FILE}, success, max_upload)


def predict_table(max_upload: float) -> JsonSchema:
    bodies = {JSON: _object(rows=_ROWS), MULTIPART: _object(file=_FILE), "text/csv": _TEXT}
    return _operation(bodies, _predictions(), max_upload)


def _predictions() -> JsonSchema:
    warnings: JsonSchema = {"type": "array", "items": _object(code=_TEXT, message=_TEXT)}
    answer = _object(predictions=_ROWS, warnings=warnings) | {"required": ["predictions"]}
    return _response("The predictions, in the order of the input.", {JSON: answer, "text/csv": _TEXT})


def _operation(bodies: dict[str, JsonSchema], success: JsonSchema, max_upload: float) -> JsonSchema:
    refusals = {
        "400": "The body cannot be parsed.",
        "408": "The body stalled.",
        "413": f"The request is larger than {max_upload:g} MB, or its pictures have too many pixels.",
        "415": "The body is of a type that this model does not take.",
        "422": "The model cannot use the input.",
        "503": "Too many requests are waiting.",
    }
    responses = {code: _response(reason, {JSON: _object(detail=_TEXT)}) for code, reason in refusals.items()}
    return {"requestBody": {"required": True, "content": _content(bodies)}, "responses": {"200": success, **responses}}


def _object(**properties: JsonSchema) -> JsonSchema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _response(description: str, bodies: dict[str, JsonSchema]) -> JsonSchema:
    return {"description": description, "content": _content(bodies)}


def _content(bodies: dict[str, JsonSchema]) -> JsonSchema:
    return {media_type: {"schema": body} for media_type, body in bodies.items()}
