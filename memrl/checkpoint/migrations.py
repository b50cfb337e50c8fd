"""Convert the files of a format-1 run to the current format, in memory. No other module knows format 1.

state.json does not name the class of an object, and custom code may hold a built-in object under any name.
So each rule recognizes its class by a signature: a set of names that only that class has.
This module does not import torch, because `memrl compare` uses it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memrl.errors import InputError

FORMAT_VERSION = 2
# Keys of a `part` node that no attribute can have.
STATE_DICT_KEY = "state_dict()"
OPTIONAL_KEY = "optional()"


@dataclass(frozen=True)
class _Rule:
    """The changes to an object or a dict.

    Attributes:
        signature: The names by which it is recognized, which may be dotted. Empty for a rule in `children`.
        renamed: The new name for each old one.
        added: Items for a dict or a state_dict that lacks them, as those of early format-1 runs do.
        added_members: Attributes that keep the constructor's value if they are absent.
        children: The rule for a child, or for each item of a child list, by its old name.
        convert: Modifies the renamed attributes, or else the items, in place.
    """

    signature: set[str] = field(default_factory=set)
    renamed: dict[str, str] = field(default_factory=dict)
    added: dict[str, Any] = field(default_factory=dict)
    added_members: set[str] = field(default_factory=set)
    children: dict[str, _Rule] = field(default_factory=dict)
    convert: Callable[[dict[str, Any]], None] | None = None


def _convert_carry(items: dict[str, Any]) -> None:
    match items.get("held"):  # a custom carry may have the same keys
        case {"tuple": [{"array": _}, {"array": _}]}:
            items["action_repeat"] = items.pop("held")
            if "route" in items and "trace" in items:
                items["trajectory"] = items.pop("route")


def _convert_sgdpg(members: dict[str, Any]) -> None:
    # After an env failure, format 1 has the sample of a step that was never observed.
    step_count = len(_get_named_items(members["rollout_ids"])["explorer"]["list"])
    del members["pre_tanh_samples"]["list"][step_count:]


def _convert_return_regression(members: dict[str, Any]) -> None:
    table = members["returns"]["part"]
    members["return_ids"] = {"part": {"array": table["_ids"]}}
    members["returns"] = {"part": {"array": table["_returns"]}}


def _convert_danger_network(members: dict[str, Any]) -> None:
    members["safe_ids"] = {"part": {"array": members["safe_ids"]}}


# An added setting has the value under which the run was trained.
_AGENT_SETTING_RULES = {
    "EpisodicSettings": _Rule(
        {"key_size", "exact_match", "ivf_from", "revisit", "write_every", "cut_at_failure", "epsilon_until"},
        added={"encoder": "fixed", "episodic_memory": {"name": "dnd"}},
    ),
    "NECSettings": _Rule(
        {"key_loss", "round_every", "round_growth", "plan_sweeps", "temporal_reach", "unit_keys"},
        added={"precision": "float32", "routes": 0, "eval_retrace": True},
    ),
    "TorsoSettings": _Rule(
        {"memory", "embedding", "skip", "products", "anneal_until", "max_gradient"},
        added={"precision": "float32", "memories": {}},
    ),
    "DDPGSettings": _Rule({"polyak", "n_step", "saturation_cost", "standardise"}, renamed={"polyak": "tau"}),
}

_FUSED_MLP = _Rule(renamed={"mean": "exp_avg", "square": "exp_avg_sq"}, added_members={"sizes"})
_ACTOR_CRITIC = _Rule(
    children=dict.fromkeys(("actor", "target_actor", "critic", "target_critic"), _FUSED_MLP)
)
_Q_NETWORK = _Rule(renamed={"actions": "advantage_head", "state": "value_head"})

_CHECKPOINT_RULE = _Rule(
    renamed={"player": "collector"},
    children={
        "logs": _Rule(
            renamed={
                "sizes": "file_sizes",
                "episodes": "episode_count",
                "failures": "failure_count",
                "recent": "recent_episodes",
                "evaluated_at": "last_evaluation_step",
                "learning": "metric_totals",
            },
            added={"last_evaluation_step": 0, "metric_totals": {"dict": []}},
        )
    },
)

# By the name of the current class. These objects can be anywhere in a checkpoint.
_STATE_RULES = {
    "Episodes": _Rule(
        {"begun", "next_id", "tallies", "actions", "step"},
        renamed={"begun": "episode_count", "tallies": "episode_stats", "broken": "step_failed"},
        added={"step_failed": False},
    ),
    "NetworkEncoder": _Rule({"spec", "size", "gain", "offset", "head"}, added_members={"precision"}),
    "FixedEncoder": _Rule(
        {"spec", "size", "mean", "spread"},
        renamed={"spread": "std", "least_side": "min_side"},
        added_members={"min_side"},
    ),
    "EgocentricEncoder": _Rule(
        {"avatar.chances", "avatar.background", "projection"}, renamed={"avatar": "locator"}
    ),
    "SpriteLocator": _Rule({"background", "chances"}, renamed={"chances": "intensity_weights"}),
    "Torso": _Rule(
        {"env", "skip", "uses_pose", "size", "pose"},
        renamed={"pose": "pose_embedding", "factors": "product_layers"},
    ),
    "NeuralMap": _Rule(
        {"seen", "key_size", "convolution", "summary", "writer"}, renamed={"seen": "feature_size"}
    ),
    "DNC state": _Rule(
        {"shares", "links", "precedence", "write_weights", "sources"}, renamed={"shares": "source_weights"}
    ),
    "DND extra state": _Rule(
        {"keys", "values", "moments", "ledger", "searches"},
        renamed={"ledger": "slot_table", "searches": "indexes"},
        children={
            "ledger": _Rule(
                renamed={"clock": "access_counter"},
                children={"entries": _Rule(renamed={"born": "created_at", "used": "last_used_at"})},
            )
        },
    ),
    "KeyEncoder": _Rule({"replay", "device", "unit", "trace", "size"}, renamed={"unit": "unit_norm"}),
    "ReplayQAgent": _Rule(
        {"online", "target", "optimiser", "sequences", "replay", "uses_pose", "context"},
        renamed={"optimiser": "network_optimizer"},
        added_members={"memory_tracker"},
        children={
            "online": _Q_NETWORK,
            "target": _Q_NETWORK,
            "sequences": _Rule(
                renamed={
                    "written": "write_count",
                    "highest": "max_priority",
                    "ages": "episode_steps",
                    "coming_id": "next_start_id",
                    "coming_state": "next_start_state",
                }
            ),
        },
    ),
    "ReplayQAgent carry": _Rule({"held", "memory"}, convert=_convert_carry),
    "PPOAgent": _Rule(
        {"torso", "actor", "critic", "optimiser", "rollout", "value_unit"},
        renamed={"optimiser": "network_optimizer", "value_unit": "critic_target_scale"},
        added_members={"memory_tracker", "_policy_cache"},
        children={
            "rollout": _Rule(
                renamed={"length": "sequence_length", "time": "position"},
                children={"columns": _Rule(renamed={"log_chance": "log_prob"})},
            )
        },
    ),
    "DDPGAgent": _Rule(
        {"standardiser", "action_scale", "learner", "owed", "state_size"},
        renamed={
            "standardiser": "observation_normalizer",
            "action_scale": "action_scaler",
            "owed": "pending_updates",
        },
        children={
            "standardiser": _Rule(renamed={"total": "sum", "squares": "sum_of_squares"}),
            "action_scale": _Rule(renamed={"centre": "center", "reach": "half_range"}),
            "learner": _ACTOR_CRITIC,
        },
    ),
    "SGDPG": _Rule(
        {"explorer", "trial", "rollout_over", "gain_square"},
        renamed={
            "rollout_over": "is_rollout_complete",
            "rollouts": "rollout_ids",
            "samples": "pre_tanh_samples",
            "gain_square": "gain_mean_square",
        },
        added_members={"_sample_cache"},
        children={"trial": _ACTOR_CRITIC, "explorer": _Rule(renamed={"optimiser": "optimizer"})},
        convert=_convert_sgdpg,
    ),
    "EpisodicAgent": _Rule(
        {"keys", "replay", "memory", "pending_ids", "pending_values"}, renamed={"keys": "key_encoder"}
    ),
    "EpisodicAgent carry": _Rule({"held", "trace"}, convert=_convert_carry),
    "NEC": _Rule(
        {"regression", "contrast", "rounds", "trace_is_stale"},
        renamed={"rounds": "refresh_schedule"},
        added_members={"retracing"},
        children={
            "rounds": _Rule(
                renamed={
                    "every": "min_interval",
                    "next": "next_refresh_step",
                    "forgotten_before": "min_source_id",
                    "slack": "expiry_margin",
                }
            ),
            "regression": _Rule(
                renamed={"keys": "key_encoder", "batch": "batch_size", "optimiser": "optimizer"},
                convert=_convert_return_regression,
            ),
            "contrast": _Rule(
                renamed={
                    "keys": "key_encoder",
                    "batch": "batch_size",
                    "reach": "max_offset",
                    "optimiser": "optimizer",
                }
            ),
            "retracing": _Rule(
                renamed={"actions": "action_count", "so_far": "current_episodes"},
                children={
                    "routes": _Rule(
                        renamed={
                            "kept": "trajectories",
                            "scores": "returns",
                            "recent": "recent_returns",
                            "written": "next_id",
                        }
                    )
                },
            ),
        },
    ),
    "DangerEstimator": _Rule(
        {"replay", "context", "critical", "paid_steps"},
        renamed={"critical": "labeler", "paid_steps": "positive_reward_steps"},
        children={"critical": _Rule(renamed={"waiting": "pending_ids", "dangers": "danger_by_distance"})},
    ),
    "DangerMemory": _Rule(
        {"unwritten_ids", "unwritten_dangers", "next_rescaling"},
        renamed={
            "keys": "key_encoder",
            "unwritten_ids": "pending_ids",
            "unwritten_dangers": "pending_dangers",
            "next_rescaling": "next_normalization_step",
        },
    ),
    "DangerNetwork": _Rule(
        {"danger_pool", "safe_pool", "paid_steps"},
        renamed={"optimiser": "optimizer", "danger_pool": "critical_ids", "safe_pool": "safe_ids"},
        convert=_convert_danger_network,
    ),
    "DDNSDRL": _Rule(
        {"danger", "cache", "reward_sizes", "step_costs"},
        renamed={
            "cache": "danger_cache",
            "reward_sizes": "total_absolute_reward",
            "step_costs": "total_step_cost",
        },
        children={"cache": _Rule(renamed={"danger": "estimator", "rows": "array"})},
    ),
}


def migrate_config(config: dict[str, Any], file: Path) -> dict[str, Any]:
    """Return the nested contents of a run's config.yaml in the current format."""
    _check_format(config["format"], file)
    if config["format"] == FORMAT_VERSION or not isinstance(config.get("agent"), dict):
        return config
    agent = config["agent"]
    for rule in _AGENT_SETTING_RULES.values():
        if rule.signature <= agent.keys():
            _check_new_names_unused(rule, set(agent))
            agent = {rule.renamed.get(name, name): value for name, value in agent.items()}
            agent |= {name: value for name, value in rule.added.items() if name not in agent}
    return config | {"format": FORMAT_VERSION, "agent": agent}


def migrate_state(state: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return the parts of a checkpoint's state.json in the current format. `state` may be modified."""
    _check_format(state["format"], path)
    if state["format"] == FORMAT_VERSION:
        return state["parts"]
    root = {"part": state["parts"]}
    _migrate_node(root, [_CHECKPOINT_RULE])
    return root["part"]


def migrate_optional_members(tree: Any) -> None:
    """Let the objects of a format-1 tree have members that their constructors do not make.

    Custom code may add members later, and format 1 did not record which. A missing member is still an error.
    """
    for child in _iterate_children(tree):
        migrate_optional_members(child)
    if isinstance(tree, dict) and "part" in tree:
        tree["part"][OPTIONAL_KEY] = list(tree["part"])


def _check_format(version: Any, path: Path) -> None:
    if version not in (1, FORMAT_VERSION):
        raise InputError(f"{path} has format version {version}; this memrl reads 1 to {FORMAT_VERSION}")


def _iterate_children(node: Any) -> Iterator[Any]:
    match node:
        case {"part": members}:
            yield from members.values()
        case {"dict": pairs}:
            yield from (value for _, value in pairs)
        case {"list": items} | {"tuple": items} | {"deque": items}:
            yield from items
        case {"object": content}:
            yield content


def _check_new_names_unused(rule: _Rule, names: set[str]) -> None:
    for old_name, new_name in rule.renamed.items():
        if {old_name, new_name} <= names:
            raise InputError(
                f"the run's custom code defines {new_name}, which is now memrl's name for {old_name}; "
                "rename it in that code and in the run"
            )


def _migrate_node(node: Any, inherited_rules: list[_Rule]) -> None:
    """Migrate `node` in place, by the rules that its parent passes down and those that recognize it."""
    match node:
        case {"part": members}:
            # A module's attributes and its state_dict share their dotted prefixes, so they migrate together.
            state_node = members.pop(STATE_DICT_KEY, None)
            state = _get_named_items(state_node and state_node["object"])
            node["part"], new_state = _apply_rules(members, state, inherited_rules)
            if state:
                node["part"][STATE_DICT_KEY] = {"object": _make_dict_node(new_state)}
            elif state_node:
                _migrate_node(state_node, [])
                node["part"][STATE_DICT_KEY] = state_node
        case {"dict": _} if items := _get_named_items(node):
            node |= _make_dict_node(_apply_rules({}, items, inherited_rules)[1])
        case _:
            for child in _iterate_children(node):
                _migrate_node(child, inherited_rules)


def _get_named_items(node: Any) -> dict[str, Any]:
    """Return the items of a dict node whose keys are all strings, or else nothing."""
    match node:
        case {"dict": pairs} if all(isinstance(key, str) for key, _ in pairs):
            return dict(pairs)
    return {}


def _make_dict_node(items: dict[str, Any]) -> dict[str, Any]:
    return {"dict": [[key, value] for key, value in items.items()]}


def _apply_rules(
    members: dict[str, Any], state: dict[str, Any], inherited_rules: list[_Rule]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an object's migrated attributes and state_dict, both by dotted name."""
    names_by_prefix: dict[tuple[str, ...], set[str]] = defaultdict(set, {(): set()})
    for dotted_name in (*members, *state):
        path = tuple(dotted_name.split("."))
        for depth, name in enumerate(path):
            names_by_prefix[path[:depth]] |= {name, ".".join(path[depth : depth + 2])}
    rules = {
        prefix: [rule for rule in _STATE_RULES.values() if rule.signature <= names]
        for prefix, names in names_by_prefix.items()
    }
    rules[()] += inherited_rules
    for name, child in (members | state).items():
        _migrate_node(child, [rule.children[name] for rule in rules[()] if name in rule.children])

    def rename_path(path: tuple[str, ...]) -> list[str]:
        return [
            next((rule.renamed[name] for rule in rules[path[:depth]] if name in rule.renamed), name)
            for depth, name in enumerate(path)
        ]

    def rename_items(items: dict[str, Any]) -> dict[str, Any]:
        return {".".join(rename_path(tuple(name.split(".")))): node for name, node in items.items()}

    new_members, new_state = rename_items(members), rename_items(state)
    for prefix, matched in rules.items():
        new_prefix = "".join(f"{name}." for name in rename_path(prefix))
        for rule in matched:
            _check_new_names_unused(rule, names_by_prefix[prefix])
            for name, node in rule.added.items():
                new_state.setdefault(new_prefix + name, node)
            for name in rule.added_members:
                new_members.setdefault(new_prefix + name, {"unchanged": True})
            if rule.convert:
                rule.convert(new_members or new_state)
    return new_members, new_state
