"""Units as headers and users spell them, and their conversion to a signal's own."""

import re
import unicodedata
from typing import NamedTuple

UNIT_CHOICES = {
    "price_per_kwh": "EUR/MWh, EUR/kWh or ct/kWh (any currency)",
    "carbon_g_per_kwh": "g/kWh, kg/kWh, kg/MWh, t/MWh, lb/kWh or lb/MWh",
    "supply_c": "C, F or K",
    "cop": "none",
    "power_cap_w": "W, kW or MW",
}

# The size of each unit of energy in kWh, and of each unit of mass in grams.
_KWH = {"kwh": 1.0, "mwh": 1000.0}
_GRAMS = {"g": 1.0, "kg": 1e3, "t": 1e6, "tonne": 1e6, "tonnes": 1e6, "lb": 453.59237, "lbs": 453.59237}
# The spellings of a hundredth of a currency, such as `ct`, `eurocent` or `pence`.
_HUNDREDTHS = re.compile(r"(euro?|us|usd|€)?-?(c|ct|cts|cents?|¢)(€|euro?|usd)?|p|gbx|pence|øre|öre|ore|rp|snt")
# The code of each currency symbol. It is empty if the symbol does not tell which currency is meant.
_CURRENCIES = {"€": "EUR", "euro": "EUR", "£": "GBP", "$": "", "kr": "", "kč": "CZK", "zł": "PLN", "currency": ""}
_CODES = {"eur", "usd", "gbp", "dkk", "nok", "sek", "chf", "czk", "pln", "huf", "ron", "cad", "aud", "nzd", "jpy"}
_SYMBOLS = {
    **{"megawatt[ _-]?hour": "mwh", "kilowatt[ _-]?hour": "kwh", "megawatt": "mw", "kilowatt": "kw", "watt": "w"},
    **{"kilogram": "kg", "gram": "g", "dollar": "$", "euro": "euro"},
}
# An amount for a unit of energy, as in `EUR/MWh` or `g per kWh`.
_PER_ENERGY = re.compile(r"(?P<amount>[^\s\[(/,]*)\s*(?P<per>/|\bper\b|\s)\s*(?P<energy>[km]wh)")
# A unit of temperature or power at the end of a header.
_TRAILING = re.compile(
    r"(?:^|[_\[(/°] ?|deg(?:rees)? ?| (?=\w\w))(c|f|k|celsius|fahrenheit|kelvin|w|kw|mw)\s*(?:[\])].*)?$"
)


class Unit(NamedTuple):
    """A unit of one signal, as a conversion: a value `x` in this unit is `scale * x + shift` in the signal's own."""

    signal: str
    scale: float = 1
    shift: float = 0
    currency: str = ""  # empty if unknown

    def agrees_with(self, other: "Unit") -> bool:
        """Whether two units convert alike and do not name different currencies."""
        same_figures = self._replace(currency="") == other._replace(currency="")
        return same_figures and (self.currency == other.currency or not self.currency or not other.currency)


_CELSIUS, _FAHRENHEIT, _KELVIN = Unit("supply_c"), Unit("supply_c", 5 / 9, -160 / 9), Unit("supply_c", 1, -273.15)
_SIMPLE = {
    **{"c": _CELSIUS, "f": _FAHRENHEIT, "k": _KELVIN},
    **{"celsius": _CELSIUS, "fahrenheit": _FAHRENHEIT, "kelvin": _KELVIN},
    **{"w": Unit("power_cap_w"), "kw": Unit("power_cap_w", 1e3), "mw": Unit("power_cap_w", 1e6)},
}


def unit_in(text: str) -> Unit | None:
    """Return the unit in a text such as `Price [€/MWh]`, `price_eur_mwh` or `temperature_2m (°F)`, if it is certain."""
    folded = _folded(text)
    # `CO2`, `CO2e` and `CO2eq` are dropped, so that `gCO2eq/kWh` is read as `g /kWh`.
    words = re.sub(r"\s*co2[ .-]?(eq?(?![a-z])\.?)?", " ", folded.replace("_", " "))
    if ratio := _PER_ENERGY.search(words):
        amount, kwh = ratio["amount"].rstrip("."), _KWH[ratio["energy"]]
        if amount in _GRAMS:
            return Unit("carbon_g_per_kwh", _GRAMS[amount] / kwh)
        if "co2" in folded or "carbon" in folded:
            return None
        # In `ct EUR/kWh` the amount that was matched is the currency, and the word before it makes that cents.
        in_cents = re.search(r"\b(ct|cents?) $", words[: ratio.start()])
        return _price_unit("ct" if in_cents else amount, bool(ratio["per"].strip()), kwh)
    trailing = _TRAILING.search(folded)
    return _SIMPLE[trailing[1]] if trailing else None


def _folded(text: str) -> str:
    """Return the text in lower case, with symbols in place of units that are spelled out."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    for name, symbol in _SYMBOLS.items():
        folded = re.sub(rf"(?<![a-z]){name}s?(?![a-z])", symbol, folded)
    return folded


def _price_unit(money: str, says_per: bool, kwh: float) -> Unit | None:
    """Return the unit of a price in `money` for `kwh` kilowatt-hours, or None if `money` is not known to be money.

    An unknown currency, or none, is accepted only if the text `says_per`, with a slash or the word.
    """
    if _HUNDREDTHS.fullmatch(money):
        return Unit("price_per_kwh", 0.01 / kwh)
    if money in _CURRENCIES or money in _CODES:
        return Unit("price_per_kwh", 1 / kwh, currency=_CURRENCIES.get(money, money.upper()))
    if says_per and re.fullmatch(r"|price|[a-z]{3}|[a-z]{2}\$", money):
        return Unit("price_per_kwh", 1 / kwh)
    return None


def parse_unit(option: str) -> Unit | None:
    """Parse --unit, or return None if it is no unit. `MWh` alone means a price per MWh."""
    return unit_in(f"/{option}" if option.casefold() in _KWH else option)


def is_bare_suffix(text: str) -> bool:
    """Whether a text ends in a letter that may be a unit or just a name, as the c in `tariff_c` may."""
    return bool(re.search(r"[_ ][cfkw]$", text, re.I))


def parts_differ(text: str, option: str, *, names_currency: bool) -> bool:
    """Whether a text that names only a part of a unit, as `Price (EUR)` and `price_mwh` do, contradicts --unit.

    A text that `names_currency`, as the cell of a currency column does, also fits that currency's hundredths.
    """
    in_text, in_option = _parts(text), _parts(option)
    if names_currency:
        in_text.pop("denomination", None)
    return any(in_text[kind].isdisjoint(in_option[kind]) for kind in in_text.keys() & in_option.keys())


def _parts(text: str) -> dict[str, set[str | float]]:
    """Return the parts of a unit that a text names, by kind: energy, mass, currency and denomination."""
    folded = _folded(re.sub(r"(?<=[a-z])(?=[A-Z]{3})", " ", text))
    parts: dict[str, set[str | float]] = {}
    for word in re.findall(r"[^\W\d_]+|[€£$¢]", folded.replace("co2", " ")):
        if word in _KWH:
            parts.setdefault("energy", set()).add(word)
        elif word in _GRAMS and len(word) > 1:
            parts.setdefault("mass", set()).add(_GRAMS[word])
        elif _HUNDREDTHS.fullmatch(word) and len(word) > 1:
            parts["denomination"] = {"hundredths"}
        elif word in _CODES or _CURRENCIES.get(word):
            parts.setdefault("currency", set()).add(_CURRENCIES.get(word, word.upper()))
            parts.setdefault("denomination", {"whole"})
    # A single letter is a unit only before `per kWh`, where `unit_in` knows it.
    if (ratio := _PER_ENERGY.search(folded.replace("co2", ""))) and ratio["amount"] in _GRAMS:
        parts["mass"] = {_GRAMS[ratio["amount"]]}
    elif ratio and _HUNDREDTHS.fullmatch(ratio["amount"]):
        parts["denomination"] = {"hundredths"}
    return parts
