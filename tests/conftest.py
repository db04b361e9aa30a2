import os

import pytest
from hypothesis import settings
from tiny import save_tiny_bert

import fedinspect  # it turns Flower's telemetry off before Flower is imported

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Shadows and downloads stay out of the user's cache. Hugging Face keeps its own."""
    cache = os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", f"{cache}/huggingface"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return save_tiny_bert(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def small_bert():
    from fedinspect.models.bert.loading import load_bert

    try:
        return load_bert("small-bert")
    except fedinspect.InputError as error:
        pytest.skip(str(error))
