"""How the routes describe themselves. /predict reads its own body, which FastAPI therefore cannot describe."""

from typing import Any

from pydantic import BaseModel

from thetakit.serve._requests import MOST_FILES

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_CELL = {"type": ["string", "number", "boolean", "null"]}
_FILE = {"type": "string", "format": "binary"}


class Health(BaseModel):
    status: str
    kind: str
    model: str
    max_upload_mb: float


def predict_operation(takes_pictures: bool, max_upload: float) -> Schema:
    rows = {"type": "array", "minItems": 1, "items": {"type": "object", "additionalProperties": _CELL}}
    if takes_pictures:
        pictures = {"type": "array", "items": _FILE, "minItems": 1, "maxItems": MOST_FILES}
        bodies = {"multipart/form-data": _object(file=pictures)}
    else:
        bodies = {"application/json": _object(rows=rows), "multipart/form-data": _object(file=_FILE)}
    warnings = {"type": "array", "items": _object(code=_TEXT, message=_TEXT)}
    answer = _object(predictions=rows, warnings=warnings) | {"required": ["predictions"]}
    refusals = {
        "400": "The body cannot be parsed.",
        "413": f"The request is larger than {max_upload:g} MB.",
        "415": "The body is of a type that this model does not take.",
        "422": "The model cannot use the input.",
    }
    responses = {code: _response(reason, _object(detail=_TEXT)) for code, reason in refusals.items()}
    return {
        "requestBody": {"required": True, "content": {media: {"schema": body} for media, body in bodies.items()}},
        "responses": {"200": _response("The predictions, in the order of the input.", answer), **responses},
    }


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _response(description: str, body: Schema) -> Schema:
    return {"description": description, "content": {"application/json": {"schema": body}}}
