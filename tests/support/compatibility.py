"""What a new AsyncAPI document would break for a program that was written to an older one."""

_LOWER, _UPPER = (
    ("minimum", "exclusiveMinimum", "minLength", "minItems"),
    ("maximum", "maxLength", "maxItems"),
)


def breaks(old, new):
    found = []
    for name, channel in old["channels"].items():
        now = new["channels"].get(name)
        if now is None or now["address"] != channel["address"]:
            found.append(f"{name}: the subject is lost")
            continue
        sent_to_berth = old["operations"].get(name, {}).get("action") == "receive"
        for kind, message in channel["messages"].items():
            comparison = _Comparison(old, new, sent_to_berth)
            found += comparison.faults(message["payload"], now["messages"][kind]["payload"], name)
    return found


class _Comparison:
    """Follows references, so a struct may be renamed. What berth is sent may widen; what it sends may not."""

    def __init__(self, old, new, sent_to_berth):
        self._old, self._new, self._may_widen, self._seen = old, new, sent_to_berth, set()

    def faults(self, old, new, place):
        if "default" in old and old["default"] != new.get("default", old["default"]):
            yield f"{place}: the default has changed"
        if "$ref" in old and "$ref" in new:
            if (pair := (old["$ref"], new["$ref"])) in self._seen:
                return
            self._seen.add(pair)
        before, after = _forms(self._old, old), _forms(self._new, new)
        gained = {kind for kind, _ in after} - {kind for kind, _ in before}
        if before.keys() - after.keys() or (gained and not self._may_widen):
            yield f"{place}: retyped"
            return
        for form, schema in before.items():
            yield from self._within(schema, after[form], place)

    def _within(self, old, new, place):
        if "enum" in new and not ("enum" in old and set(old["enum"]) <= set(new["enum"])):
            yield f"{place}: a value is lost"
        for bound in (*_LOWER, *_UPPER):
            if bound in new and (
                bound not in old or (new[bound] - old[bound]) * (1 if bound in _LOWER else -1) > 0
            ):
                yield f"{place}: a tighter {bound}"
        was, now = set(old.get("required", ())), set(new.get("required", ()))
        yield from (f"{place}.{name}: newly required" for name in sorted(now - was))
        for name, field in old.get("properties", {}).items():
            if name not in new.get("properties", {}):
                yield f"{place}.{name}: removed"
                continue
            if name in was - now and not self._may_widen:
                yield f"{place}.{name}: may now be absent"
            yield from self.faults(field, new["properties"][name], f"{place}.{name}")
        if len(_parts(old)) != len(_parts(new)):
            yield f"{place}: retyped"
        for before, after in zip(_parts(old), _parts(new), strict=False):
            yield from self.faults(before, after, f"{place}[]")


def _parts(schema):
    """The schemas of an array's items, or of a map's values."""
    parts = schema.get("items", schema.get("additionalProperties")) or []
    return parts if isinstance(parts, list) else [parts]


def _forms(document, schema):
    """The alternatives of a schema, by JSON type and the tag of a record."""
    if "$ref" in schema:
        return _forms(document, document["components"]["schemas"][schema["$ref"].rpartition("/")[2]])
    if "anyOf" in schema:
        forms = {}
        for key, form in (item for part in schema["anyOf"] for item in _forms(document, part).items()):
            both = "enum" in form and "enum" in forms.get(key, {})
            forms[key] = {"enum": forms[key]["enum"] + form["enum"]} if both else form
        return forms
    kind = schema.get("type") or ("string" if isinstance(schema.get("enum", [0])[0], str) else "integer")
    return {(kind, str(schema.get("properties", {}).get("record", {}).get("enum"))): schema}
