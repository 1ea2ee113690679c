"""The Prometheus metrics. No label takes its value from a caller's text."""

from collections.abc import Iterator, Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nashduel_service.engine.engine import Engine, shared_engine
from nashduel_service.judges.scheduler import OUTCOMES, JudgeQueue, JudgeScheduler

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One application's metrics.

    `endpoint` is a route's path, or `other`. `operation` is what follows `/v1/`. `lane` is a
    pool of workers. `status` is the HTTP status, or 499 if the caller left first. `judge` is the
    name that the operator gave a judge, and is empty if the service has none.
    """

    def __init__(self, engine: Engine | None = None) -> None:
        self.registry = registry = CollectorRegistry()
        counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
        histogram = partial(Histogram, registry=registry, buckets=_SECONDS)
        self.requests = counter(
            "nashduel_requests_total",
            "Requests answered, refused or abandoned.",
            ["endpoint", "status"],
        )
        self.latency = histogram(
            "nashduel_request_duration_seconds",
            "The time from a request's headers to the end of its answer.",
            ["endpoint"],
        )
        self.requests_in_flight = gauge(
            "nashduel_requests_in_flight", "Requests admitted and not finished."
        )
        self.bytes_in_flight = gauge("nashduel_bytes_in_flight", "The bodies and answers held.")
        self.queued = gauge("nashduel_queued_requests", "Requests waiting their turn.", ["lane"])
        self.busy_workers = gauge("nashduel_busy_workers", "Workers that are computing.", ["lane"])
        self.queue_wait = histogram(
            "nashduel_queue_wait_seconds",
            "How long the first request of a batch waited for its turn.",
            ["lane"],
        )
        self.batch_requests = histogram(
            "nashduel_batch_requests",
            "The requests merged into one batch.",
            ["lane"],
            buckets=[2**power for power in range(9)],
        )
        self.batch_duration = histogram(
            "nashduel_batch_duration_seconds",
            "The time to validate, compute and encode one batch.",
            ["lane"],
        )
        self.prompts = counter("nashduel_prompts_total", "Prompts with a result.", ["operation"])
        self.unconverged = counter(
            "nashduel_unconverged_total",
            "Prompts with an answer that is not certified.",
            ["operation"],
        )
        self._judge_calls = _JudgeCalls()
        registry.register(self._judge_calls)
        self._judge_calls_in_flight = gauge(
            "nashduel_judge_calls_in_flight", "Calls waiting or running."
        )
        self._judge_duration = histogram(
            "nashduel_judge_duration_seconds",
            "The time of a chat judge's call with its retries, or of a model's batch.",
        )
        self.ready = gauge("nashduel_ready", "1 while the service is ready.")
        registry.register(_Compilations(engine or shared_engine()))
        # nashduel_process_resident_memory_bytes, nashduel_process_cpu_seconds_total and so on.
        ProcessCollector(namespace="nashduel", registry=registry)

    def watch(self, scheduler: JudgeScheduler) -> None:
        self._judge_calls.queues = scheduler.queues
        self._judge_calls_in_flight.set_function(lambda: scheduler.in_flight)
        scheduler.timed = self._judge_duration.observe


class _JudgeCalls(Collector):
    queues: Sequence[JudgeQueue] = ()

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily(
            "nashduel_judge_calls_total",
            "Calls to a judge, and those that the cache or another request spared.",
            labels=["judge", "outcome"],
        )
        waiting = GaugeMetricFamily(
            "nashduel_judge_calls_waiting",
            "Calls that are held back because the judge already has as many as it may get at once.",
            labels=["judge"],
        )
        # Without a judge the series are zero, since an autoscaler stalls on a missing metric.
        found = [(queue.name, queue.waiting, dict(queue.outcomes)) for queue in self.queues]
        for name, held, outcomes in found or [("", 0, dict.fromkeys(OUTCOMES, 0))]:
            waiting.add_metric([name], held)
            for outcome, count in outcomes.items():
                calls.add_metric([name, outcome], count)
        yield calls
        yield waiting


class _Compilations(Collector):
    def __init__(self, engine: Engine) -> None:
        self._programs = engine.programs

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "nashduel_compilations_total",
            "Programs compiled, or loaded from the disk cache.",
            self._programs.compilations,
        )
        yield CounterMetricFamily(
            "nashduel_compilation_seconds_total",
            "The time spent on that.",
            self._programs.compilation_seconds,
        )
