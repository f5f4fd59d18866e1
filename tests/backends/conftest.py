import pytest
from backends import targets


@pytest.fixture(scope="module", autouse=True)
def chosen_target(native_cache):
    with pytest.MonkeyPatch.context() as patch:
        if targets.CHOSEN:
            targets.use(targets.CHOSEN, patch)
        yield
