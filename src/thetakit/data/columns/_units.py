"""The unit, currency or percent sign that stands beside a number."""

import re
import unicodedata

PERCENT = "%"
# Each unit as a multiple of the first of its kind. Any other unit is read too, but converts to none.
_KINDS: tuple[dict[str, float], ...] = (
    {"m": 1, "mm": 1e-3, "cm": 1e-2, "km": 1e3, "in": 0.0254, "ft": 0.3048, "yd": 0.9144, "mi": 1609.344},
    {"g": 1, "mg": 1e-3, "kg": 1e3, "lb": 453.59237, "oz": 28.349523125},
    {"s": 1, "ms": 1e-3, "min": 60, "h": 3600, "day": 86_400, "week": 604_800},
    {"month": 1, "year": 12},
    {"l": 1, "ml": 1e-3, "cl": 1e-2, "dl": 0.1},
    {"W": 1, "mW": 1e-3, "kW": 1e3, "MW": 1e6},
    {"Wh": 1, "kWh": 1e3, "MWh": 1e6},
    {"km/h": 1, "m/s": 3.6, "mph": 1.609344},
)
_KIND_OF = {unit: kind for kind in _KINDS for unit in kind}
_SYNONYMS = {"lbs": "lb", "kgs": "kg", "sec": "s", "second": "s", "minute": "min", "hr": "h", "hrs": "h", "hour": "h"}
_SYNONYMS |= {"yr": "year", "yrs": "year", "metre": "m", "meter": "m", "mile": "mi"}
_SYNONYMS |= {"eur": "€", "euro": "€", "gbp": "£", "usd": "$", "us$": "$", "inr": "₹", "krw": "₩"}
# Currencies that are written in letters. Others are known by their two decimals.
_CURRENCY = re.compile(
    r"AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|HKD|HUF|IDR|ILS|ISK|JPY|KES|MXN|MYR|NGN|NOK|NZD|PEN|PHP"
    r"|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|VND|ZAR|[Kk]r|Rs|Rp|Fr|Ft|Kč|zł|руб|元|円|원"
)
_AMOUNT = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<before>(?:[^-+\d\s().,]{1,4}\.?)?) ?(?P<inner_sign>[-+(]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?(?:[eE][-+]?\d{1,3})?)(?P<inner_end>[-)]?)"
    r"(?P<space> ?)(?P<after>(?:[^-+\d\s().,'][^-\s(),]{0,11})?)(?P<end>[-)]?)"
)
_ACCOUNTANTS_ZERO = re.compile(r"([^\s\d]{1,4}) ?-|- ?([^\s\d]{1,4})")
_MEASURE = re.compile(r"°?[^\W\d_]*(?:\^?[23])?(?:/[^\W_]+(?:\^[23])?)?")
_LONGEST = 60


def split_amount(text: str) -> tuple[str, str, bool] | None:
    """The signed digits, the unit, and whether the text could as well be a code such as "SKU 12" or "12B"."""
    if len(text) > _LONGEST:
        return None
    if (zero := _ACCOUNTANTS_ZERO.fullmatch(text)) and is_currency(unit := _standard(zero[1] or zero[2])):
        return "0", unit, False
    parts = _AMOUNT.fullmatch(text)
    if parts is None or (parts["before"] and parts["after"]):
        return None
    signs = parts["sign"] + parts["inner_sign"] + "#" + parts["inner_end"] + parts["end"]
    if signs not in ("#", "+#", "-#", "#-", "(#)"):
        return None
    digits = parts["digits"] if signs in ("#", "+#") else "-" + parts["digits"]
    unit = _standard(parts["before"] or parts["after"])
    if unit in ("", PERCENT) or is_currency(unit):
        return digits, unit, False
    if parts["before"]:
        return (digits, unit, True) if unit.isalpha() and " " in text else None
    if not _MEASURE.fullmatch(unit):
        return None
    # The 1990s are no seconds.
    known = (unit in _KIND_OF and parts["after"] not in ("s", "M", "G", "L", "W")) or unit.startswith("°")
    return digits, unit, not (parts["space"] or known)


def conversion(unit: str, wanted: str) -> float | None:
    """What turns a number of `unit` into one of `wanted`, if anything does."""
    if unit == wanted:
        return 1.0
    kind = _KIND_OF.get(unit, {})
    return kind[unit] / kind[wanted] if wanted in kind else None


def is_currency(unit: str) -> bool:
    return any(unicodedata.category(letter) == "Sc" for letter in unit) or bool(_CURRENCY.fullmatch(unit))


def is_unit(text: str) -> bool:
    """Whether the text is a well-known unit, or anything in brackets."""
    unit = _standard(text)
    return unit == PERCENT or unit in _KIND_OF or is_currency(unit) or bool(re.fullmatch(r"[(\[].*[)\]]|°.?", text))


def _standard(unit: str) -> str:
    unit = unit.removesuffix(".")
    lower = unit.lower()
    if len(lower) > 3 and lower.isalpha() and unit not in _KIND_OF:
        unit = lower = lower.removesuffix("s")
    if lower in _SYNONYMS:
        return _SYNONYMS[lower]
    # A capital M is mega or million, and never milli or metre.
    return lower if lower in _KIND_OF and not unit.startswith("M") and unit != "G" else unit
