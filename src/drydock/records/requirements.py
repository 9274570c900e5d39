"""What a build's release will need, fixed when it is built so that `promote` needs no project."""

from typing import Any, get_args

from drydock.errors import InputError, suggest
from drydock.hardware.devices import devices
from drydock.project.chat_template import template_sha256
from drydock.project.folder import ModelChoice, Project
from drydock.project.recipe import Recipe
from drydock.project.target import Target
from drydock.records.build_info import ANY_DEVICE, BuildInfo, channel_name
from drydock.records.measurements import RecordedLimits
from drydock.schema import Family, fingerprint


def release_requirements(project: Project, target: Target, baked: ModelChoice | None) -> dict[str, Any]:
    """The fields of build-info that the gate reads. An image with weights is for that one model."""
    known = [name for name, device in devices().items() if device.family == target.accelerator]
    for name in target.must_serve_on:
        if name not in known:
            raise InputError(
                f"{target.name}: must_serve_on: {name!r} is not a {target.accelerator} device.", suggest(name, known)
            )
    if baked and (channel := channel_name(target.name, baked.recipe.name)) in project.target_names():
        raise InputError(
            f"{target.name} with {baked.recipe.name} baked in would get the tags of the target {channel}.",
            "Rename the model's recipe or folder, or one of the targets.",
        )
    recipes = [baked.recipe] if baked else [project.recipe(name) for name in target.recipes]
    return {
        "recipes": {recipe.name: recipe.sha256 for recipe in recipes},
        "recipe_identities": {recipe.name: identities(recipe, target) for recipe in recipes},
        "recipe_templates": {each.name: found for each in recipes if (found := template_sha256(project, each))},
        "recipe_limits": {recipe.name: RecordedLimits(**dict(recipe.limits)) for recipe in recipes},
        "recipes_with_requests": [recipe.name for recipe in recipes if recipe.requests],
        "requires_served_on": target.must_serve_on,
        "requires_no_failure_on": [target.hardware] if target.hardware else [],
        "shared_tag": target.shared_tag,
        "target_sha256": target_sha256(project, target.name),
    }


def is_required(recipe: Recipe, build: BuildInfo) -> bool:
    """Whether it serves and asks what the build requires under its name. Its limits may differ."""
    recorded = build.recipe_identities.get(recipe.name)
    return recipe.sha256 == build.recipes.get(recipe.name) or any(
        _identities(recipe, family) == recorded for family in get_args(Family)
    )


def identities(recipe: Recipe, target: Target) -> dict[str, str]:
    """A recipe's identity on each device that it has a table for, and on any other."""
    return _identities(recipe, target.accelerator)


def _identities(recipe: Recipe, family: Family) -> dict[str, str]:
    tables = [name for name in recipe.hardware if name in devices() and devices()[name].family == family]
    return {ANY_DEVICE: recipe.identity(recipe.serving(family))} | {
        name: recipe.identity(recipe.serving(family, name)) for name in tables
    }


def target_sha256(project: Project, name: str) -> str | None:
    return fingerprint(project.target(name)) if name in project.target_names() else None
