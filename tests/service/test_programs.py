"""Compiled programs: their tiers, and the caches in memory and on disk."""

import gc
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import games
import nashduel as nd
from nashduel._core import control
from nashduel_service.api import warm_up
from nashduel_service.engine import disk, tiers
from nashduel_service.engine.device import HOST
from nashduel_service.engine.disk import DiskCache
from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.engine.interruption import AbandonedError, abandoned
from nashduel_service.engine.programs import Programs
from nashduel_service.engine.settings import EngineSettings
from nashduel_service.engine.signature import Signature, split_call


def power(x, exponent=2):
    return {"power": x**exponent}


@pytest.fixture
def new_engine(tmp_path):
    """Each is as a new process would have it, and all share one folder."""
    return lambda serving=False: Engine(EngineSettings(tmp_path, serving))


def python(program, folder):
    environment = os.environ | {"NASHDUEL_CACHE_DIR": str(folder)}
    command = [sys.executable, "-W", "ignore", "-c", program]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()


def test_one_quick_program_serves_a_batch_of_any_length(new_engine):
    engine = new_engine()
    for rows in (1, 256, 700):
        x = np.arange(rows * 8.0).reshape(rows, 8)
        np.testing.assert_array_equal(engine.call_batched(power, x)["power"], x**2)
    assert engine.programs.compilations == 1


@pytest.mark.parametrize(("real", "slices"), [(0, 1), (255, 1), (256, 2), (699, 3), (700, 3)])
def test_a_quick_program_solves_the_padding_once(new_engine, monkeypatch, real, slices):
    calls, execute = [], tiers._execute
    monkeypatch.setattr(tiers, "_execute", lambda *given: calls.append(1) or execute(*given))
    x = np.full((700, 8), np.nan)
    x[:real] = np.arange(real * 8.0).reshape(real, 8)
    np.testing.assert_array_equal(new_engine().call_batched(power, x)["power"], x**2)
    assert len(calls) == slices


def test_static_options_and_not_numbers_choose_the_program(new_engine):
    engine, x = new_engine(), np.array([2.0, 3.0])
    found = [engine.call(partial(power, exponent=k), x)["power"][0] for k in (2, 3, 2)]
    found += [engine.call(power, x, exponent=k)["power"][0] for k in (4.0, 5.0)]
    assert found == pytest.approx([4, 8, 4, 16, 32])
    assert engine.programs.compilations == 3


def test_a_busy_call_is_optimised_and_the_next_process_starts_there(new_engine, monkeypatch):
    monkeypatch.setattr(tiers, "OPTIMISE_AFTER_SECONDS", -1)
    x = np.ones((5, 8))
    exact, _ = split_call(power, (x,), {}, HOST, batched=True)
    modest, service, later = new_engine(), new_engine(serving=True), new_engine()
    for engine, optimised, programs in ((modest, False, 1), (service, True, 2), (later, True, 1)):
        np.testing.assert_array_equal(engine.call_batched(power, x)["power"], x)
        engine.wait_for_optimised()
        assert bool(engine.programs.if_ready(exact)) == optimised
        assert engine.programs.compilations == programs


@pytest.mark.parametrize(("seconds", "numbers", "optimised"), [(0.01, 2**17, False), (5, 8, True)])
def test_an_estimate_of_the_work_chooses_the_tier(new_engine, seconds, numbers, optimised):
    engine, x = new_engine(), np.ones(numbers)
    engine.expecting(seconds).expecting(0).call(power, x)
    exact, _ = split_call(power, (x,), {}, HOST, batched=False)
    assert bool(engine.programs.if_ready(exact)) == optimised


def test_a_chunks_programs_all_start_before_the_first_is_waited_for(new_engine, monkeypatch):
    engine, last_traced = new_engine(), threading.Event()
    compile_ = Programs._compile

    def compile_late(*arguments):
        assert last_traced.wait(30)
        return compile_(*arguments)

    def solve():
        square = engine.call(power, np.float64(3))["power"]
        cube = engine.call(partial(power, exponent=3), square)["power"]
        last_traced.set()
        return 1 / int(cube)  # which fails on the dry run's zero

    monkeypatch.setattr(Programs, "_compile", compile_late)
    assert tiers.compiling_ahead(solve) == 1 / 729
    with pytest.raises(ZeroDivisionError):
        tiers.compiling_ahead(lambda: 1 / int(engine.call(power, np.float64(0))["power"]))


@pytest.mark.parametrize("tau", [0.0, 0.1])
@pytest.mark.parametrize("family", games.FAMILIES)
def test_nash_in_stages_is_nash(family, tau):
    rng = np.random.default_rng(0)
    with HOST.in_use():
        p = np.asarray(family(rng, 40, 8))
    arguments = p, games.references(rng, 40, 8), tau, games.masks(rng, 40, 8)
    staged, whole = (
        call(nd.nash, *arguments) for call in (shared_engine().call_batched, shared_engine().call)
    )
    for ours, expected in zip(staged, whole, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-7)


def test_a_condorcet_winner_compiles_no_later_stage(new_engine):
    engine = new_engine()
    found = engine.call_batched(nd.nash, np.array([[[0.5, 0.4], [0.6, 0.5]]]))
    assert (found.policy.tolist(), engine.programs.compilations) == ([[0, 1]], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="counts Linux's memory maps")
def test_evicted_programs_release_their_memory_maps(tmp_path):
    programs = Programs(DiskCache(tmp_path), max_fusions=40)

    def maps_after(lengths):
        for length in lengths:
            programs.start(split_call(power, [np.ones(length)], {}, HOST, False)[0]).wait()
        gc.collect()
        return Path("/proc/self/maps").read_text().count(" r-xp ")

    full = maps_after(range(1, 10))
    assert maps_after(range(10, 50)) < full + 10


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_cut_file_is_replaced(new_engine, tmp_path, monkeypatch, kept):
    new_engine().call(power, np.float64(3))
    (stored,) = tmp_path.iterdir()
    stored.write_bytes(stored.read_bytes()[:kept])
    assert new_engine().call(power, np.float64(3)) == {"power": 9}
    monkeypatch.delattr(Signature, "trace")
    assert new_engine().call(power, np.float64(4)) == {"power": 16}


def test_the_folder_is_bounded(new_engine, tmp_path, monkeypatch):
    engine = new_engine()
    engine.call(power, np.ones(1))
    (first,) = tmp_path.iterdir()
    monkeypatch.setattr(disk, "MAX_BYTES", int(2.5 * first.stat().st_size))
    for length in range(2, 6):
        engine.call(power, np.ones(length))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= disk.MAX_BYTES
    assert not first.exists()


def test_prebuilt_programs_serve_the_same_cpu_if_nobody_else_can_write_them(tmp_path, monkeypatch):
    built, own = tmp_path / "built", tmp_path / "own"
    signature, _ = split_call(power, [np.ones(1)], {}, HOST, False)
    DiskCache(built).write(signature, b"program")
    monkeypatch.setattr(disk, "PREBUILT", built)
    assert DiskCache(own).read(signature) == b"program"
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(disk, "_cpu_features", lambda: "another")
        elsewhere.setattr(disk, "_environment", disk._environment.__wrapped__)
        assert DiskCache(own).read(signature) is None
    built.chmod(0o777)
    assert DiskCache(own).read(signature) is None


def test_a_cache_that_others_can_write_or_that_cannot_be_made_is_not_used(tmp_path, save):
    assert DiskCache(save("", "file") / "cache").folder is None
    tmp_path.chmod(0o777)
    assert DiskCache(tmp_path).folder is None


def test_a_second_process_traces_nothing_and_keeps_its_jax_settings(tmp_path):
    # Nothing else in the second process loads LAPACK, which this program calls.
    program = """
import jax, numpy as np
settings = dict(jax.config.values)
from nashduel_service.engine import engine, signature
{}
print(engine.shared_engine().call(jax.lax.linalg.cholesky, np.array([[9.0]])))
assert all(jax.config.values[name] == value for name, value in settings.items())
"""
    assert python(program.format(""), tmp_path) == "[[3.]]"
    assert python(program.format("del signature.Signature.trace"), tmp_path) == "[[3.]]"


def test_a_program_from_the_callers_own_jax_cache_is_not_stored_without_its_code(tmp_path):
    program = f"""
import jax, numpy as np, pathlib
jax.config.update("jax_compilation_cache_dir", {str(tmp_path / "jax")!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
from nashduel_service.engine.engine import Engine, EngineSettings
for name in "abb":
    jax.clear_caches()
    engine = Engine(EngineSettings(pathlib.Path({str(tmp_path)!r}, name)))
    print(engine.call(jax.nn.softmax, np.zeros(1)), end="")
"""
    assert python(program, tmp_path) == "[1.][1.][1.]"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_told_to_spawn(example):
    program = f"""
import multiprocessing, nashduel_service
nashduel_service.tournaments({str(example)!r})
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply(nashduel_service.tournaments, [{str(example)!r}])
    except RuntimeError as error:
        print(error)
"""
    assert '"spawn"' in python(program, os.environ["NASHDUEL_CACHE_DIR"])


def test_after_the_warm_up_no_operation_compiles(post):
    engine, rng = shared_engine(), np.random.default_rng(0)
    warm_up.run_steps(warm_up.operation_steps(engine, warm_up.OPERATIONS, 8))
    before = engine.programs.compilations
    for n, count in ((2, 1), (7, 40)):
        policy = {"policy": [1 / n] * n}
        votes = [{"scores": rng.integers(0, 3, (3, n)).tolist(), **policy} for _ in range(count)]
        judged = [{"probabilities": p.tolist(), **policy} for p in games.odd_panel(rng, count, n)]
        for name in warm_up.OPERATIONS:
            options = {"objective": "win_rate"} if name == "rewards" else {}
            for prompts in (votes, judged):
                post(*prompts, to=name, **options)
    assert engine.programs.compilations == before


def count_to(x, limit):
    """One step of a loop for each number up to `limit`."""
    return control.while_loop(lambda x: x.max() < limit, lambda x: x + 1, x)


def test_a_wide_program_stops_in_the_middle_of_its_loop(new_engine, monkeypatch, caplog):
    monkeypatch.setattr(tiers, "_MIN_STOPPABLE_ELEMENTS", 8)
    engine, x, asked = new_engine(serving=True), np.zeros((1, 8)), iter(range(1000))
    np.testing.assert_array_equal(engine.call_batched(count_to, x, 5.0), x + 5)

    token = abandoned.set(lambda: next(asked) > 20)
    try:
        with pytest.raises(AbandonedError):
            engine.call_batched(count_to, x, 1e12)
    finally:
        abandoned.reset(token)
    np.testing.assert_array_equal(engine.call_batched(count_to, x, 7.0), x + 7)
    assert engine.programs.compilations == 1
    assert not caplog.records


def test_a_queued_compilation_is_dropped_once_its_callers_have_left(tmp_path):
    programs, signature = (
        Programs(DiskCache(tmp_path)),
        split_call(power, [np.ones(3)], {}, HOST, False)[0],
    )
    token = abandoned.set(lambda: True)
    try:
        with pytest.raises(AbandonedError):
            programs.start(signature).executable.result()
    finally:
        abandoned.reset(token)
    assert programs.compilations == 0
    programs.start(signature).wait()
    assert programs.compilations == 1


def test_a_callers_debugging_settings_do_not_reach_the_kernels(new_engine):
    with jax.debug_nans(True), jax.disable_jit(True), jax.transfer_guard("disallow"):
        assert np.isnan(new_engine().call(power, np.array([-1.0]), 0.5)["power"]).all()
