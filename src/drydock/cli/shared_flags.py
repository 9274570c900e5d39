"""Flags that several commands take. A command gets a whole set by naming its class as a parameter's type."""

from dataclasses import dataclass

from drydock.cli.flags import flag


@dataclass(frozen=True)
class ServerFlags:
    image: str = flag("A target (its latest build), or any image reference.")
    model: str = flag("A recipe, a Hub id or a folder. Default: the model baked into the image, if any.")
    target: str = flag("The target that an image from elsewhere is meant for.")
    gpus: str = flag(
        "Devices such as 0,1. Default: those in CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES, else idle ones."
    )
    force: bool = flag("Start the server although the preflight predicts a failure.", default=False)
