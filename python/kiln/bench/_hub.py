"""Kernels on the Hugging Face Hub."""

import os
import re
from pathlib import Path


def split_revision(kernel_id: str) -> tuple[str, str | None]:
    repository, at, revision = kernel_id.partition("@")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository) or (at and not revision):
        raise ValueError("it is no file or folder, and a Hub id has the form org/name or org/name@revision")
    return repository, revision or None


def newest_version(repository: str) -> str:
    """The branch vN with the highest N, or main if there is none. Offline, the newest in the cache."""
    import huggingface_hub

    if huggingface_hub.constants.HF_HUB_OFFLINE:
        branches = _cached_branches(repository)
    else:
        branches = [ref.name for ref in huggingface_hub.HfApi().list_repo_refs(repository, repo_type="kernel").branches]
    versions = [int(branch[1:]) for branch in branches if re.fullmatch(r"v[0-9]+", branch)]
    return f"v{max(versions)}" if versions else "main"


def _cached_branches(repository: str) -> list[str]:
    from huggingface_hub import constants, file_download

    folder = file_download.repo_folder_name(repo_id=repository, repo_type="kernel")
    return [ref.name for ref in Path(os.environ.get("KERNELS_CACHE", constants.HF_HUB_CACHE), folder).glob("refs/*")]


def load(kernel_id: str, trust_remote_code: bool) -> object:
    repository, revision = split_revision(kernel_id)
    import kernels

    overridden = any(entry.startswith(f"{repository}=") for entry in os.environ.get("LOCAL_KERNELS", "").split(":"))
    revision = revision or ("main" if overridden else newest_version(repository))
    try:
        return kernels.get_kernel(repository, revision=revision, trust_remote_code=trust_remote_code)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise ValueError("the Hub does not vouch for its publisher; --trust-remote-code admits it") from None


def variants(kernel_id: str) -> list[str]:
    """The names of its builds."""
    import huggingface_hub

    repository, revision = split_revision(kernel_id)
    revision = revision or newest_version(repository)
    tree = huggingface_hub.HfApi().list_repo_tree(repository, "build", revision=revision, repo_type="kernel")
    return [entry.path.rpartition("/")[2] for entry in tree]
