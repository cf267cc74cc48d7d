"""The JSON files that describe a data set."""

import json
from pathlib import Path
from typing import Any

from ctlabel.errors import Refusal


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, OSError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise Refusal(f"{path} must hold a JSON object.")
    return content
