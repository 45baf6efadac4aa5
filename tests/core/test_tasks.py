import operator
from functools import partial

import pytest

from canopyscale.core.errors import CanopyscaleError
from canopyscale.core.tasks import parallel_map, stream, thread_count


@pytest.fixture(params=["threads", "cluster"])
def anywhere(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


def test_results_keep_their_order_and_tasks_can_nest(anywhere):
    def row(n, offsets):
        return parallel_map(operator.add, offsets, n), thread_count()

    assert parallel_map(row, range(40), [1, 2]) == [([n + 1, n + 2], 1) for n in range(40)]


def test_tasks_are_drawn_as_there_is_room(anywhere):
    tasks = ((n, partial(abs, n)) for n in range(10**6))
    next(stream(tasks))
    assert next(tasks)[0] <= 32 * thread_count()


def test_an_error_keeps_its_type(anywhere):
    def refuse(name):
        raise CanopyscaleError(f"{name} is damaged")

    with pytest.raises(CanopyscaleError, match="scene is damaged"):
        parallel_map(refuse, ["scene"])


def test_shared_values_outlive_their_workers(client):
    tasks = ((n, partial(operator.add, n)) for n in range(50))
    results = stream(tasks, 100)
    first = next(results)
    client.restart_workers(list(client.nthreads()))
    assert dict([first, *results]) == {n: n + 100 for n in range(50)}
