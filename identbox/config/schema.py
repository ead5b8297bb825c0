"""The JSON Schema that editors use to complete and check configs."""

import contextlib
from typing import Any

from identbox.common.errors import IdentboxError
from identbox.common.plugins import installed_plugins
from identbox.config.settings import config_spec, dynamics_spec, modality_spec
from identbox.config.spec import ConfigSpec
from identbox.rendering.dynamics import dynamics_class
from identbox.rendering.scene import scene_class


def json_schema() -> dict[str, Any]:
    """Return the JSON Schema of a config. It covers every installed scene and dynamics that loads."""
    specs, modalities = {}, {}
    for name in installed_plugins("scene"):
        with contextlib.suppress(IdentboxError):
            kind, template = scene_class(name), f"#/$defs/{name}.{{model}}"
            if "scene" in kind.scene_traits.roles:
                specs[name] = config_spec(kind, name).model_json_schema(ref_template=template)
            if "modality" in kind.scene_traits.roles:
                modalities[name] = modality_spec(kind, name).model_json_schema(ref_template=template)
    schema = ConfigSpec.model_json_schema()
    shared = schema["$defs"]
    del shared["Section"]
    scenes = []
    for name, own in specs.items():
        scenes.append({"$ref": own["properties"]["scene"]["$ref"]})
        shared |= {f"{name}.{key}": value for key, value in own["$defs"].items() if key not in shared}
        for key, option in own["$defs"]["ViewSpec"]["properties"].items():
            shared["ViewSpec"]["properties"].setdefault(key, option)
    for name, own in modalities.items():
        shared |= {f"{name}.{key}": value for key, value in own.pop("$defs", {}).items()}
    schema["properties"]["scene"] = {"anyOf": [{"enum": list(specs)}, *scenes]}
    any_modality = {"anyOf": [{"enum": list(modalities)}, *modalities.values()]}
    schema["properties"]["modalities"]["additionalProperties"] = any_modality
    dynamics = {}
    for name in installed_plugins("dynamics"):
        with contextlib.suppress(IdentboxError):
            section = dynamics_spec(dynamics_class(name), name)
            dynamics[name] = own = section.model_json_schema(ref_template=f"#/$defs/{name}.{{model}}")
            shared |= {f"{name}.{key}": value for key, value in own.pop("$defs", {}).items()}
    shared["SequenceSpec"]["properties"]["dynamics"]["anyOf"] = [{"enum": list(dynamics)}, *dynamics.values()]
    size = shared["SplitSpec"]["properties"]["size"]
    shared["SplitSpec"] = {"anyOf": [*size["anyOf"], shared["SplitSpec"]]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **_make_optional(schema),
        "title": "identbox",
    }


def _make_optional(schema: Any) -> Any:
    """Return a schema in which every key is optional and may be null.

    A config that extends another may leave out any key, or remove one with null.
    """
    if isinstance(schema, list):
        return [_make_optional(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    loose = {key: _make_optional(value) for key, value in schema.items() if key not in ("required", "title")}
    if schema.get("type") == "object":
        if "properties" in loose:
            loose["properties"] = {key: _or_null(value) for key, value in loose["properties"].items()}
        if isinstance(loose.get("additionalProperties"), dict):
            loose["additionalProperties"] = _or_null(loose["additionalProperties"])
    return loose


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    choices = schema["anyOf"] if set(schema) == {"anyOf"} else [schema]
    return {
        **notes,
        "anyOf": [*(choice for choice in choices if choice != {"type": "null"}), {"type": "null"}],
    }
