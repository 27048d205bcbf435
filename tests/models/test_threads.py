"""The members are learnt in threads, which change nothing but the time."""

import os
import threading

import numpy as np
import pytest

import coverset as cs
from coverset._models import kernel
from coverset._models.process import GaussianProcess

X = np.random.default_rng(0).normal(size=(200, 3))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_threads_obey_their_limits_and_change_no_answer_and_no_progress(monkeypatch):
    learn, threads = GaussianProcess.fit, []

    def watched(*given):
        threads.append(threading.current_thread())
        return learn(*given)

    def fitted(**settings):
        heard = []
        model = cs.ConformalRegressor(effort="fast", verbose=lambda *told: heard.append(told))
        return model.set_params(**settings).fit(X, y).predict_interval(X).upper.tolist(), heard

    monkeypatch.setattr(GaussianProcess, "fit", watched)
    free, one_job = fitted(), fitted(n_jobs=1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert free == one_job == fitted()
    assert [one is threading.current_thread() for one in threads] == [False, True, True]
    assert not threads[0].is_alive()


def test_an_interrupt_ends_the_second_thread_without_waiting_for_its_work(monkeypatch):
    check, steps = kernel.stop_if_abandoned, []

    def slowed():
        steps.append(threading.Event().wait(0.2))
        check()

    def interrupt(done, total, what):
        if what == "Gaussian process":
            raise KeyboardInterrupt

    monkeypatch.setattr(kernel, "stop_if_abandoned", slowed)
    with pytest.raises(KeyboardInterrupt):
        cs.ConformalRegressor(effort="fast", verbose=interrupt).fit(X, y)
    assert 1 <= len(steps) < 20  # of 72


def test_an_error_in_the_second_thread_reaches_the_caller(monkeypatch):
    def failing(*_):
        raise MemoryError

    monkeypatch.setattr(GaussianProcess, "fit", failing)
    with pytest.raises(MemoryError):
        cs.ConformalRegressor(effort="fast").fit(X, y)
