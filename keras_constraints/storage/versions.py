"""Refuses what a later release has stored."""


def check_version(subject: object, version: int, newest: int) -> None:
    if version > newest:
        raise ValueError(
            f"{subject} has format {version}, and this release reads up to {newest}. "
            "Upgrade keras-constraints."
        )
