"""The pytest plugin: a `cluster` fixture, and findings in full when an assertion on a result fails.

pytest imports this at every start, so it imports none of Rankloom's heavy parts until a test asks.
"""

import importlib.util
import traceback
from collections.abc import AsyncIterator, Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .jobs.cluster.opening import OpenCluster


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "topology(name, **options): how to open the `cluster` fixture (flat:8)")


async def _cluster(request: pytest.FixtureRequest) -> AsyncIterator["OpenCluster"]:
    """An open Rankloom cluster. Choose it with `@pytest.mark.topology("a3:16")`, or by indirect parameters."""
    from .jobs.cluster.opening import open_cluster

    marker = request.node.get_closest_marker("topology")
    topology = [request.param] if hasattr(request, "param") else marker.args if marker else []
    async with open_cluster(*topology, **(marker.kwargs if marker else {})) as opened:
        yield opened


def _no_cluster() -> None:
    pytest.fail("the cluster fixture needs pytest-trio: pip install pytest-trio", pytrace=False)


if importlib.util.find_spec("pytest_trio"):
    import pytest_trio

    cluster = pytest_trio.trio_fixture(_cluster)
else:
    cluster = pytest.fixture(_no_cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """`assert result.ok` shows only a one-line repr. Add the findings of the results that the test holds."""
    report = yield
    error = call.excinfo and call.excinfo.value
    while isinstance(error, BaseExceptionGroup):  # as from a test with a Trio fixture
        error = error.exceptions[0]
    if report.failed and type(error) is AssertionError:
        *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
        for value in frame.f_locals.values():
            findings = type(value).__module__.startswith("rankloom.") and getattr(value, "findings", None)
            if findings and isinstance(findings, list) and (section := ("rankloom", str(value))) not in report.sections:
                report.sections.append(section)
    return report
