"""What people and anonymisers write where they have no identifier."""

import re

_PLACEHOLDER = re.compile(
    r"|anon(ym(ous|ized|ised)?)?(patient)?(id)?|unknown|none|null|na|nan|missing|noid|patient(id)?"
    r"|removed|redacted|deidentified|xx+"
)


def is_placeholder(identifier: str) -> bool:
    return _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", identifier.casefold())) is not None
