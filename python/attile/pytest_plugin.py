"""The pytest plugin, which pytest loads by itself once attile is installed. See docs/testing.md."""

from collections.abc import Iterator

import pytest

from attile.testing import Backend, has_gpu


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("attile")
    group.addoption("--attile-check", action="store_true", help="run every attile kernel under the checker")
    group.addoption(
        "--attile-arch",
        action="append",
        default=[],
        metavar="ARCH",
        help="add to the `backend` fixture this GPU's schedule, such as sm_90a, run and checked on the CPU",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpu: runs on a GPU")
    if config.getoption("attile_check"):
        patch = pytest.MonkeyPatch()
        patch.setenv("ATTILE_CHECK", "1")
        config.add_cleanup(patch.undo)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    # A project's own fixture called `backend` does not ask for this one, and so is left alone.
    if "_attile_backend" in metafunc.fixturenames:
        names = ["interpreter", *metafunc.config.getoption("attile_arch"), pytest.param("gpu", marks=pytest.mark.gpu)]
        metafunc.parametrize("_attile_backend", names)


@pytest.fixture
def backend(_attile_backend: str) -> Iterator[Backend]:
    """Runs the test in the interpreter, on each schedule that --attile-arch names, and on a GPU if there is one."""
    if _attile_backend == "gpu" and not has_gpu():
        pytest.skip("needs a GPU")
    chosen = Backend(_attile_backend)
    with chosen.active():
        yield chosen
