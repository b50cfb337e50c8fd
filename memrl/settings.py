"""Declares, validates and parses settings. A setting is a dataclass field with a default, help and bounds."""

import copy
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

import yaml

from memrl.errors import InputError, make_unknown_name_error, match_name

# Called as (key, name) before the user code `name` is imported. Raises InputError if it is not trusted.
type TrustCheck = Callable[[str, str], None]
# Called as (component name, component's setting values, key, trust check). Returns the value of the setting.
type ComponentParser = Callable[[str, Mapping[str, Any], str, TrustCheck], Any]

_SUFFIX_MULTIPLIERS = {"k": 1_000, "m": 1_000_000}
_TRUE_STRINGS = ("true", "yes", "on", "1")
_FALSE_STRINGS = ("false", "no", "off", "0")
_NONE_STRINGS = ("none", "null")


class SettingsLoader(yaml.SafeLoader):
    """Loads 1e-3 as a float. YAML 1.1 requires a decimal point and a signed exponent, and gives a string."""


SettingsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


class BaseSettings:
    """Base class of settings dataclasses. Checkpoints omit instances, because config.yaml rebuilds them."""


@dataclasses.dataclass(frozen=True)
class ComponentConfig:
    """The value of a setting that selects a component, such as a memory or an encoder.

    In YAML it is the component's name, or a mapping of `name` and the component's settings.

    Attributes:
        name: The registered name, `module:Class` or `file.py:Class`.
        settings: An instance of the component's `Settings` class.
    """

    name: str
    settings: Any


def setting(
    default: Any,
    meaning: str,
    *,
    low: float = -math.inf,
    high: float = 2**62,
    structural: bool = False,
    resumable: bool = False,
    affects_episodes: bool = True,
) -> Any:
    """Declare a field of a settings dataclass. Values are converted to the field's annotated type.

    Args:
        default: The default value. Each instance gets a deep copy.
        meaning: The help text that `memrl config` prints.
        low: Inclusive lower bound of a numeric value.
        high: Inclusive upper bound of a numeric value.
        structural: Whether the trained weights depend on the value, so that `load` and `memrl eval` cannot
            change it.
        resumable: Whether `resume` can change the value. A field that overrides a resumable field of a base
            class is resumable too.
        affects_episodes: False for an env setting, such as a thread count, that leaves every episode as it
            was in training. This is inherited in the same way.

    Returns:
        A dataclass field.
    """
    return dataclasses.field(
        default_factory=lambda: copy.deepcopy(default),
        metadata={
            "help": meaning,
            "low": low,
            "high": high,
            "structural": structural,
            "resumable": resumable,
            "affects_episodes": affects_episodes,
        },
    )


structural_setting = functools.partial(setting, structural=True)


def component_setting(default: str, help_text: str, parse_component: ComponentParser) -> Any:
    """Declare a structural setting that selects a component: `KEY=NAME KEY.SETTING=VALUE`.

    Args:
        default: The name of the default component.
        help_text: The text that `memrl config` prints.
        parse_component: Builds the setting's value from the component's name and setting values.
    """
    return dataclasses.field(
        default_factory=lambda: parse_component(default, {}, "", allow_all),
        metadata={"help": help_text, "structural": True, "component": (default, parse_component)},
    )


def allow_all(key: str, name: str) -> None:
    """The `TrustCheck` that accepts any code, for values that the user supplied."""


def list_component_fields(settings_class: type) -> list[dataclasses.Field[Any]]:
    """Return the fields that were declared with `component_setting`."""
    return [field for field in dataclasses.fields(settings_class) if "component" in field.metadata]


def is_resumable(settings_class: type, name: str) -> bool:
    """Return whether `settings_class` or a base class declares the field `name` with `resumable=True`."""
    return any(field.metadata.get("resumable") for field in _list_declarations(settings_class, name))


def can_affect_episodes(settings_class: type, name: str) -> bool:
    """Return False if `settings_class` or a base class declares `name` with `affects_episodes=False`."""
    declarations = _list_declarations(settings_class, name)
    return all(field.metadata.get("affects_episodes", True) for field in declarations)


def _list_declarations(settings_class: type, name: str) -> list[dataclasses.Field[Any]]:
    classes = [cls for cls in settings_class.__mro__ if dataclasses.is_dataclass(cls)]
    return [field for cls in classes for field in dataclasses.fields(cls) if field.name == name]


def find_components(settings: Any) -> dict[str, ComponentConfig]:
    """Return every `ComponentConfig` in a settings object or dict, at any depth, by dotted key."""
    components = {}
    values = settings if isinstance(settings, dict) else vars(settings)
    for key, value in values.items():
        if isinstance(value, ComponentConfig):
            components[key] = value
            children = find_components(value.settings)
        elif isinstance(value, dict):
            children = find_components(value)
        else:
            continue
        components |= {f"{key}.{child_key}": child for child_key, child in children.items()}
    return components


def to_dict(value: Any) -> Any:
    """Convert settings to nested plain data, from which `parse_settings` rebuilds them."""
    if isinstance(value, ComponentConfig):
        return {"name": value.name, **to_dict(value.settings)}
    if dataclasses.is_dataclass(value):
        return {field.name: to_dict(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: to_dict(item) for key, item in value.items()}
    return value


def select_by_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items whose keys start with `prefix` and a dot, with that part removed from the keys."""
    start = f"{prefix}."
    return {key.removeprefix(start): value for key, value in values.items() if key.startswith(start)}


def validate_settings_class(component_class: Any, base: type) -> None:
    """Check `component_class.Settings` for declarations that would be silently ignored or cannot be saved.

    Raises:
        InputError: It is not a dataclass derived from `base`, or a field is declared incorrectly.
    """
    settings_class = component_class.Settings
    if not (isinstance(settings_class, type) and issubclass(settings_class, base)):
        raise InputError(f"{component_class.__name__}.Settings must be a subclass of memrl.{base.__name__}")
    try:
        get_type_hints(settings_class)  # annotations are evaluated lazily
    except (NameError, AttributeError) as error:
        raise InputError(f"a type in {component_class.__name__}.Settings is undefined: {error}") from error

    for cls in settings_class.__mro__:
        has_raw_fields = any(isinstance(value, dataclasses.Field) for value in vars(cls).values())
        is_decorated = "__dataclass_fields__" in vars(cls)
        if (has_raw_fields or inspect.get_annotations(cls)) and not is_decorated:
            raise InputError(f"{cls.__name__} needs the @dataclass decorator")

    for field in dataclasses.fields(component_class.Settings):
        field_name = f"{settings_class.__name__}.{field.name}"
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise InputError(f"{field_name} needs a default: declare it with memrl.setting(DEFAULT, HELP)")
        if field.name == "name":
            raise InputError(f"{field_name} needs another name: config.yaml reserves `name` for the class")
        if field.default is dataclasses.MISSING and hasattr(settings_class, field.name):
            raise InputError(f"{field_name} needs a type annotation, or its new default has no effect")


def parse_settings[T](
    settings_class: type[T], values: Mapping[str, Any], prefix: str = "", check_trust: TrustCheck = allow_all
) -> T:
    """Build a settings dataclass, converting each value to its field's type and checking its bounds.

    Args:
        settings_class: The dataclass to instantiate.
        values: Python values or command-line strings, by field name. The key `options.size` sets one item
            of the dict field `options`, or one setting of the component that `options` selects.
        prefix: Prepended to keys in error messages, such as "agent.".
        check_trust: Called before importing a user-defined component.

    Raises:
        InputError: A key is unknown, or a value has the wrong type or is out of bounds.
    """
    fields = {field.name: field for field in dataclasses.fields(settings_class)}  # type: ignore[arg-type]
    hints = {name: _resolve_type_alias(hint) for name, hint in get_type_hints(settings_class).items()}
    components = {
        field.name: _parse_component_field(field, values, prefix, check_trust)
        for field in list_component_fields(settings_class)
    }
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name, _, item_key = str(key).partition(".")
        if name in components:
            continue
        full_key = f"{prefix}{key}"
        if name not in fields or (item_key and get_origin(hints[name]) is not dict):
            raise make_unknown_name_error("setting", full_key, [prefix + field_name for field_name in fields])
        try:
            if item_key:
                parsed[name] = {**parsed.get(name, {}), item_key: _parse_untyped_value(value)}
            else:
                parsed[name] = _convert_value(value, hints[name])
        except InputError as error:
            raise InputError(f"{full_key}={value}: {error}") from None
        _check_bounds(full_key, parsed[name], fields[name])
    return settings_class(**components, **parsed)


def _parse_component_field(
    field: dataclasses.Field[Any], values: Mapping[str, Any], prefix: str, check_trust: TrustCheck
) -> Any:
    default_name, parse_component = field.metadata["component"]
    value = values.get(field.name, default_name)
    # A component inside another component is still the mapping that `to_dict` made of it.
    component_values = dict(value) if isinstance(value, Mapping) else {"name": value}
    name = str(component_values.pop("name", default_name))
    component_values |= select_by_prefix(field.name, values)
    return parse_component(name, component_values, prefix + field.name, check_trust)


def _resolve_type_alias(hint: Any) -> Any:
    origin = get_origin(hint)
    if isinstance(origin, TypeAliasType):  # a generic alias with its arguments
        return _resolve_type_alias(origin.__value__[get_args(hint)])
    if isinstance(hint, TypeAliasType):
        return _resolve_type_alias(hint.__value__)
    return hint


def _convert_value(value: Any, hint: Any) -> Any:
    hint = _resolve_type_alias(hint)
    origin, type_arguments = get_origin(hint), get_args(hint)
    if origin is Union and type(None) in type_arguments:
        if str(value).lower() in _NONE_STRINGS:
            return None
        value_type = next(argument for argument in type_arguments if argument is not type(None))
        return _convert_value(value, value_type)
    if origin is Literal:
        return match_name("choice", str(value), type_arguments)
    if origin in (list, tuple):
        return origin(_convert_value(item, type_arguments[0]) for item in _parse_sequence(value))
    if origin is dict:
        mapping = _parse_untyped_value(value)
        if not isinstance(mapping, dict):
            raise InputError("expected a mapping such as {key: value}")
        return mapping
    if hint is bool:
        return _parse_bool(str(value))
    if hint in (int, float):
        number = _parse_number(str(value))
        if hint is int and number != number.to_integral_value():
            raise InputError("expected an integer")
        return hint(number)
    if hint is str:
        return str(value)
    return _parse_untyped_value(value)


def _parse_sequence(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip() for item in value.strip("[]() ").split(",") if item.strip()]
    if isinstance(value, int | float):
        return [value]
    if isinstance(value, list | tuple):
        return list(value)
    raise InputError("expected a list")


def _parse_bool(text: str) -> bool:
    if text.lower() not in _TRUE_STRINGS + _FALSE_STRINGS:
        raise InputError("expected true or false")
    return text.lower() in _TRUE_STRINGS


def _parse_number(text: str) -> Decimal:
    """Parse 1e6, 1_000_000, 250k or 1M. Decimal represents 1.1M and long seeds exactly."""
    multiplier = _SUFFIX_MULTIPLIERS.get(text[-1:].lower())
    try:
        number = Decimal(text[:-1]) * multiplier if multiplier else Decimal(text)
    except ArithmeticError:
        raise InputError("expected a number") from None
    if not number.is_finite() or not math.isfinite(number):  # the latter catches overflow of a float
        raise InputError("expected a finite number")
    return number


def _parse_untyped_value(value: Any) -> Any:
    """Convert a value with no declared type to plain data that config.yaml can store."""
    try:
        if isinstance(value, str):
            return yaml.load(value, SettingsLoader)
        return yaml.safe_load(yaml.safe_dump(value))
    except yaml.YAMLError, ValueError:  # an invalid date such as 2024-13-01 raises ValueError
        raise InputError("expected a number, string, list or mapping") from None


def _check_bounds(key: str, value: Any, field: dataclasses.Field[Any]) -> None:
    if not isinstance(value, int | float):
        return
    low = field.metadata.get("low", -math.inf)
    high = field.metadata.get("high", math.inf)
    if value < low:
        raise InputError(f"{key} must be >= {low}, got {value}")
    if value > high:
        raise InputError(f"{key} must be <= {high}, got {value}")
